cmake_minimum_required(VERSION 4.4)
project(drover VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "An actor engine that runs Codex agents")

option(DROVER_BUILD_TESTS "Build the tests, the examples and the benchmark's tools" ${PROJECT_IS_TOP_LEVEL})
option(DROVER_INSTALL "Add the rules that install and package Drover" ${PROJECT_IS_TOP_LEVEL})
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  # Its CMake package names a static library that Debian leaves out.
  pkg_check_modules(libnats QUIET IMPORTED_TARGET libnats>=3.4)
endif()
option(DROVER_CLUSTER "Build `drover worker` and --nats, which need libnats" ${libnats_FOUND})
option(DROVER_WERROR "Treat warnings as errors" OFF)
option(DROVER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(DROVER_FUZZ "Build the libFuzzer targets, with Clang" OFF)

if(DROVER_CLUSTER AND NOT libnats_FOUND)
  message(FATAL_ERROR "DROVER_CLUSTER needs pkg-config and libnats 3.4 or later")
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "Drover needs GCC 16 or later; ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}")
endif()

# clang-tidy does not read Clang's configuration file, and would take the system's older libstdc++.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_EXPORT_COMPILE_COMMANDS)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name
    OUTPUT_VARIABLE drover_libgcc OUTPUT_STRIP_TRAILING_WHITESPACE)
  cmake_path(GET drover_libgcc PARENT_PATH drover_gcc_dir)
  if(EXISTS ${drover_gcc_dir}/libgcc.a)
    add_compile_options(--gcc-install-dir=${drover_gcc_dir})
  endif()
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Most of a file's time goes to the same headers and templates. So names must be unique in a target.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# mold is much faster, but Debian 13's cannot read GCC 16's linker scripts.
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_LINKER_TYPE)
  include(CheckLinkerFlag)
  check_linker_flag(C -fuse-ld=mold DROVER_MOLD_WORKS)
  if(DROVER_MOLD_WORKS)
    set(CMAKE_LINKER_TYPE MOLD)
  endif()
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/runtime.cmake)
include(cmake/targets.cmake)

add_subdirectory(src/drover)

if(DROVER_INSTALL)
  include(cmake/install.cmake)
  include(cmake/packages.cmake)
endif()

if(DROVER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
