cmake_minimum_required(VERSION 3.22)
project(flare VERSION 0.1.0 DESCRIPTION "A C++20 RPC framework on fibers" LANGUAGES CXX)

option(FLARE_BUILD_PROGRAMS "Build the examples and press" ${PROJECT_IS_TOP_LEVEL})
option(FLARE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FLARE_BUILD_BENCHMARKS "Build the microbenchmarks, along with the tests" ON)
option(FLARE_INSTALL "Give flare's files to cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(FLARE_WERROR "Treat warnings in flare's own code as errors" OFF)

# A project that embeds flare chooses its own flags, linker and output folders.
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/toolchain.cmake)
endif()
set(flare_import_root "${PROJECT_SOURCE_DIR}")
include(thirdparty/dependencies.cmake)
if(flare_dependency_error)
  message(FATAL_ERROR "${flare_dependency_error}")
endif()
include(cmake/targets.cmake)
include(cmake/flare_add_proto.cmake)

add_subdirectory(flare)
add_subdirectory(tools/plugin)

# The tests use the examples.
if(FLARE_BUILD_PROGRAMS OR FLARE_BUILD_TESTS)
  add_subdirectory(example)
  add_subdirectory(tools/press)
  add_subdirectory(tools/bench)
endif()

if(FLARE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL AND (FLARE_BUILD_PROGRAMS OR FLARE_BUILD_TESTS))
  include(cmake/precompiled_headers.cmake)
endif()

if(FLARE_INSTALL)
  include(cmake/install.cmake)
endif()
