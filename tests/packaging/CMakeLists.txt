# Most of these need root, and all take some seconds.
set(packages ${CMAKE_CURRENT_BINARY_DIR}/packages)
add_test(NAME make_packages COMMAND ${PROJECT_SOURCE_DIR}/packaging/make.sh ${PROJECT_BINARY_DIR} ${packages})
set_tests_properties(make_packages PROPERTIES LABELS all FIXTURES_SETUP packages)

foreach(name installed_test image_test sandbox_test)
  add_test(NAME ${name} COMMAND node ${CMAKE_CURRENT_SOURCE_DIR}/${name}.js)
  set_tests_properties(${name} PROPERTIES LABELS all FIXTURES_REQUIRED packages TIMEOUT 900
    ENVIRONMENT "DROVER_BUILD=${PROJECT_BINARY_DIR};DROVER_PACKAGES=${packages}")
endforeach()

add_test(NAME fetch_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fetch_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(fetch_test PROPERTIES LABELS all ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})

# Installing writes to the build folder.
set_property(TEST make_packages installed_test PROPERTY RESOURCE_LOCK install)
