# Each folder is one library that links only to those above it.
drover_layer(messages messages PCH std
  USE Boost::json OpenSSL::Crypto simdjson::simdjson tomlplusplus::tomlplusplus valijson)
drover_layer(codex codex PCH std LINK drover_messages USE Boost::json)
drover_layer(fleet fleet PCH std LINK drover_messages)
drover_layer(io io PCH std LINK drover_messages
  USE Boost::headers Boost::url Boost::filesystem LibArchive::LibArchive OpenSSL::SSL SQLiteCpp spdlog::spdlog Threads::Threads
  EXCEPT io/keeper.cpp io/outpost.cpp)
drover_layer(launch launch PCH std LINK drover_codex drover_io USE Boost::json SQLiteCpp
  EXCEPT launch/sandbox_shim.cpp)

# Three small programs that `launch/embedded.cpp` carries.
add_executable(drover_shim launch/sandbox_shim.cpp)
add_executable(drover_keeper io/keeper.cpp)
add_executable(drover_outpost io/outpost.cpp io/files.cpp io/strays.cpp)
# It leaves out what those two files need of other layers.
target_compile_options(drover_outpost PRIVATE -ffunction-sections)
target_link_options(drover_outpost PRIVATE LINKER:--gc-sections)
foreach(helper drover_shim drover_keeper drover_outpost)
  set_target_properties(${helper} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${helper} PRIVATE ${drover_warnings} -O2
    $<$<NOT:$<STREQUAL:${helper},drover_outpost>>:-fno-exceptions>)
  target_include_directories(${helper} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_options(${helper} PRIVATE -static -s)
  add_dependencies(drover_launch ${helper})
  set_property(SOURCE launch/embedded.cpp APPEND PROPERTY OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${helper})
endforeach()
set_source_files_properties(launch/embedded.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS DROVER_HELPER_DIR="${CMAKE_CURRENT_BINARY_DIR}")

drover_layer(history history PCH std LINK drover_launch)
drover_layer(worktrees worktrees PCH std LINK drover_launch)

drover_layer(actors actors PCH caf LINK drover_fleet drover_history CAF::core)
drover_layer(supervisors supervisors PCH caf LINK drover_actors USE Boost::json)
drover_layer(engine engine PCH caf LINK drover_supervisors drover_worktrees USE Boost::json)
add_library(drover::drover ALIAS drover_engine)

drover_layer(batch batch PCH std LINK drover_engine USE Boost::json SQLiteCpp)
drover_layer(measure measure PCH std LINK drover_io USE Threads::Threads)
drover_layer(scripted scripted PCH std LINK drover_io USE Boost::headers OpenSSL::SSL
  EXCEPT scripted/app_server.cpp)

add_subdirectory(fronts/http)
drover_layer(acp fronts/acp PCH std LINK drover_engine USE Boost::headers Boost::json)

find_package(CLI11 REQUIRED)
file(GLOB cli_sources CONFIGURE_DEPENDS fronts/cli/*.cpp)
drover_program(drover ${cli_sources} PCH std
  USE drover_acp drover_batch drover_http drover_measure drover_scripted Boost::json CLI11::CLI11)
if(DROVER_CLUSTER)
  drover_layer(cluster cluster PCH std LINK drover_engine USE Boost::json PkgConfig::libnats)
  target_link_libraries(drover PRIVATE drover_cluster)
  set_source_files_properties(fronts/cli/cluster.cpp PROPERTIES COMPILE_DEFINITIONS DROVER_CLUSTER)
endif()
file(READ ${PROJECT_SOURCE_DIR}/packaging/template.sh template_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/packaging/template.sh)
configure_file(fronts/cli/template_script.hpp.in generated/template_script.hpp @ONLY)
set_source_files_properties(fronts/cli/template.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)

drover_program(drover-scripted-codex scripted/app_server.cpp PCH std USE drover_scripted)
