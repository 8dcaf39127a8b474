find_package(Catch2 REQUIRED)
if(Catch2_VERSION VERSION_LESS 3)
  set(catch_options --warn NoTests)
else()
  include_directories(catch3)
  set(catch_main Catch2::Catch2WithMain)
endif()

drover_pch(test <caf/all.hpp> <catch2/catch.hpp>)

add_library(drover_test_main OBJECT main.cpp)
target_link_libraries(drover_test_main PRIVATE Catch2::Catch2)
# Catch2's own code needs no optimising, which would double the time to build it.
target_compile_options(drover_test_main PRIVATE -O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS support/*.cpp unit/*.cpp actors/*.cpp simulation/*.cpp
  system/*.cpp)
drover_program(drover-tests ${sources} PCH test
  USE drover_test_main drover_batch drover_scripted Boost::json ${catch_main} Catch2::Catch2 SQLiteCpp)
target_include_directories(drover-tests PRIVATE .)
target_compile_definitions(drover-tests PRIVATE
  DROVER_SOURCE_DIR="${PROJECT_SOURCE_DIR}" DROVER_BINARY_DIR="${PROJECT_BINARY_DIR}"
  DROVER_SANITIZED=$<IF:$<BOOL:${DROVER_SANITIZE}>,true,false>)
target_compile_options(drover-tests PRIVATE -O0)
target_compile_options(drover_pch_test PRIVATE -O0)
add_dependencies(drover-tests drover drover-scripted-codex drover-measure
  example_hello example_thousand_sessions example_custom_actor)

# One CTest test for each file, by the tag that Catch2 derives from its name.
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(name MATCHES "_test$")
    add_test(NAME ${name} COMMAND drover-tests --filenames-as-tags ${catch_options} "[#${name}]")
    set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  endif()
endforeach()

# These use the built program as Node's programs would.
file(GLOB_RECURSE client_tests CONFIGURE_DEPENDS clients/*_test.js)
if(NOT DROVER_CLUSTER)
  list(FILTER client_tests EXCLUDE REGEX "/cluster_[a-z_]*test.js$")
endif()
foreach(source IN LISTS client_tests)
  cmake_path(GET source STEM name)
  add_test(NAME ${name} COMMAND node ${source})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT DROVER_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 600)
endforeach()

if(DROVER_CLUSTER)
  drover_program(drover-cluster-tests cluster/ownership_test.cpp PCH test
    USE drover_test_main drover_cluster Boost::json ${catch_main} Catch2::Catch2)
  target_compile_options(drover-cluster-tests PRIVATE -O0)
  add_test(NAME ownership_test COMMAND drover-cluster-tests)
  set_tests_properties(cluster_faults_test PROPERTIES LABELS all)
endif()

foreach(name framer translator)
  if(DROVER_FUZZ)
    drover_program(fuzz-${name} fuzz/${name}.cpp USE drover_codex -fsanitize=fuzzer)
  else()
    # So that the compiler and the linter see it in every build.
    add_library(fuzz-${name} OBJECT fuzz/${name}.cpp)
    drover_options(fuzz-${name} PCH std)
    target_link_libraries(fuzz-${name} PRIVATE drover_codex fmt::fmt)
  endif()
endforeach()

add_test(NAME package_test
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
set_tests_properties(package_test PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER} RESOURCE_LOCK install)
add_subdirectory(packaging)

# These fail on a lost turn or a wrong answer, and say nothing of speed.
add_test(NAME chaos_test COMMAND ${PROJECT_SOURCE_DIR}/bench/chaos 80)
add_test(NAME round_trip_test COMMAND drover-round-trip 2)
add_test(NAME load_test COMMAND drover-load 20 20 1)
add_test(NAME queue_test COMMAND drover-queue 1000)
add_test(NAME rate_test COMMAND drover-limits 4)
add_test(NAME wake_test COMMAND drover-wake 2)
add_test(NAME warm_test COMMAND drover-warm 1)
set_tests_properties(chaos_test PROPERTIES ENVIRONMENT DROVER_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 600)
set_tests_properties(far_launcher_test PROPERTIES LABELS all TIMEOUT 1200)

# It verifies every contender's answers, and says nothing of speed.
add_test(NAME compare_test COMMAND ${PROJECT_SOURCE_DIR}/bench/compare --runs 1 --sessions 2)
# It also builds the MCP client.
set_tests_properties(compare_test PROPERTIES LABELS all TIMEOUT 900 FIXTURES_SETUP node)
set_tests_properties(relay_test PROPERTIES LABELS all FIXTURES_REQUIRED node)
