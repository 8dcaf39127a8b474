find_library(PROMETHEUS_CORE_LIBRARY prometheus-cpp-core REQUIRED)
drover_layer(http . PCH std LINK drover_engine USE Boost::json ${PROMETHEUS_CORE_LIBRARY})

# The API's description and the dashboard go into the binary as raw strings.
file(GLOB pages CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  dashboard/*.css dashboard/*.html dashboard/*.js dashboard/*.svg)
foreach(name openapi.json ${pages})
  file(READ ${name} bytes)
  string(APPEND embedded "    {\"${name}\", R\"embedded(${bytes})embedded\"sv},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
endforeach()
configure_file(assets.cpp.in assets.cpp @ONLY)
target_sources(drover_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/assets.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -Wno-overlength-strings)
