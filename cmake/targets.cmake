# Catch2 uses __COUNTER__, and GCC takes the files of a unity build for headers.
set(drover_warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-missing-field-initializers
    $<IF:$<CXX_COMPILER_ID:Clang>,-Wno-c2y-extensions,-Wno-subobject-linkage>
    $<$<BOOL:${DROVER_WERROR}>:-Werror>)

# CAF's spawn forms a reference from a null pointer.
set(drover_sanitizers -fsanitize=address,undefined -fno-sanitize=null -fno-sanitize-recover=all)

# Gives a target the project's options. PCH names a target below whose precompiled header to use.
function(drover_options target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PCH "")
  target_compile_options(${target} PRIVATE ${drover_warnings})
  target_compile_definitions(${target} PRIVATE DROVER_VERSION="${PROJECT_VERSION}")
  if(DROVER_SANITIZE)
    target_compile_options(${target} PRIVATE ${drover_sanitizers})
    target_link_options(${target} PUBLIC ${drover_sanitizers})
  endif()
  if(DROVER_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    drover_use_runtime(${target})
  endif()
  if(arg_PCH AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM drover_pch_${arg_PCH})
  endif()
endfunction()

function(drover_pch name)
  add_library(drover_pch_${name} OBJECT ${PROJECT_SOURCE_DIR}/cmake/pch.cpp)
  drover_options(drover_pch_${name})
  target_link_libraries(drover_pch_${name} PRIVATE fmt::fmt)
  target_precompile_headers(drover_pch_${name} PRIVATE
    <algorithm> <chrono> <filesystem> <functional> <future> <map> <memory> <set> <variant>
    <fmt/format.h> ${ARGN})
endfunction()

drover_pch(std)
drover_pch(caf <caf/all.hpp>)

# One folder's library, from all its sources. LINK lists the layers below it; USE, outside libraries.
function(drover_layer name folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" PCH "LINK;USE;EXCEPT")
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${arg_EXCEPT} "")
  add_library(drover_${name} STATIC ${sources})
  drover_options(drover_${name} PCH ${arg_PCH})
  target_compile_features(drover_${name} PUBLIC cxx_std_23)
  target_include_directories(drover_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(drover_${name} PUBLIC ${arg_LINK} PRIVATE ${arg_USE} fmt::fmt)
endfunction()

function(drover_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PCH USE)
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  drover_options(${name} PCH ${arg_PCH})
  target_link_libraries(${name} PRIVATE ${arg_USE} fmt::fmt)
endfunction()
