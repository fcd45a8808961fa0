# One test program for each folder. A new *_test.cc or *.proto file is picked up by itself.

include(GoogleTest)

# The slowest test takes a few seconds. The rest is room for a sanitizer on a loaded machine.
set(test_timeout_s 120)

# gRPC's own .proto files, for grpcio. Debian 13 has them only within its package for Go.
find_path(GRPC_PROTOS grpc/testing/test.proto PATHS /usr/share/grpc-proto
          /usr/share/gocode/src/google.golang.org/grpc/debian/missing-sources/grpc/grpc-proto/master)

# Code shared by tests. It links no layer, so each test program supplies the ones that it uses.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${sources})
flare_enable_warnings(test_support)
target_link_libraries(test_support PUBLIC flare_base GTest::gtest)
target_include_directories(test_support SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/generated")

# flare_add_test(<name> <source>...)
#
# A GoogleTest program in build/bin. ctest runs each of its tests in a process of its own, from the
# repository's root.
function(flare_add_test name)
  add_executable(${name} ${ARGN})
  flare_enable_warnings(${name})
  target_link_libraries(${name} PRIVATE test_support GTest::gtest_main)
  # Optimising a test costs more than running it. The exception tests what optimisers do to fibers.
  if(NOT name STREQUAL "fiber_test")
    target_compile_options(${name} PRIVATE -O0)
  endif()
  set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT ${test_timeout_s}
                WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" PROPERTIES TIMEOUT ${test_timeout_s})
  if(name STREQUAL "fiber_test")
    # These have some 500 threads each, which under a sanitizer starve other tests for seconds.
    gtest_discover_tests(${name} TEST_FILTER "Pool.*" ${discovery} RUN_SERIAL ON)
    gtest_discover_tests(${name} TEST_FILTER "-Pool.*" ${discovery})
  else()
    gtest_discover_tests(${name} ${discovery})
  endif()
endfunction()

# Makes <layer>_test from tests/<layer>/. Its .proto files are named from the repository's root.
function(flare_add_layer_test layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  list(FILTER sources EXCLUDE REGEX "_library\\.cc$")  # For the program to load, not to link.
  file(GLOB_RECURSE protos CONFIGURE_DEPENDS ${layer}/*.proto)
  flare_add_test(${layer}_test ${sources})
  target_link_libraries(${layer}_test PRIVATE flare_${layer})
  if(protos)
    flare_add_proto(${layer}_test_proto ${protos} IMPORT_ROOT "${PROJECT_SOURCE_DIR}")
    target_compile_options(${layer}_test_proto PRIVATE -O0)
    target_link_libraries(${layer}_test PRIVATE ${layer}_test_proto)
  endif()
endfunction()

foreach(layer base fiber io http rpc init)
  flare_add_layer_test(${layer})
endforeach()
target_link_libraries(rpc_test PRIVATE echo_proto)  # The service of the captured vectors.
target_link_libraries(rpc_test PRIVATE nghttp2::nghttp2)  # For its HPACK decoder.

# Libraries that fiber_test loads while it runs. One knows nothing of flare. The other links it, and
# so gets a copy of the functions that count locks.
foreach(library locking_library locking_library_with_flare)
  add_library(${library} SHARED fiber/locking_library.cc)
  flare_enable_warnings(${library})
  add_dependencies(fiber_test ${library})
  string(TOUPPER ${library} macro)
  set_property(SOURCE fiber/thread_ties_test.cc APPEND PROPERTY COMPILE_DEFINITIONS
               ${macro}="$<TARGET_FILE:${library}>")
endforeach()
target_link_libraries(locking_library_with_flare PRIVATE flare_fiber)
target_link_libraries(fiber_test PRIVATE ${CMAKE_DL_LIBS})

add_test(NAME RepositoryChecks
         COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/tools/checks/checks_test.py")
set_tests_properties(RepositoryChecks PROPERTIES TIMEOUT ${test_timeout_s})

# The models run none of flare's code, and a sanitized process is too large to dump.
if(NOT FLARE_SANITIZE)
  add_subdirectory(model)
  add_subdirectory(tools/gdb)
endif()

# It checks files against the examples, and a sanitizer would add nothing to that.
if(NOT FLARE_SANITIZE)
  add_subdirectory(deploy)
endif()

# A sanitizer replaces the same functions of the C library that these tests are about.
if(NOT FLARE_SANITIZE)
  add_subdirectory(library)
endif()

add_subdirectory(admin)
add_subdirectory(fuzz)
add_subdirectory(plain_http)
add_subdirectory(middleware)
if(TARGET flare::redis)
  add_subdirectory(redis)
endif()
add_subdirectory(rest)
add_subdirectory(operations)
add_subdirectory(tools/plugin)
add_subdirectory(waiting)
if(TARGET flare::postgres)
  add_subdirectory(postgres)
endif()
add_subdirectory(web)
if(TARGET orders)
  add_subdirectory(orders)
endif()
if(FLARE_BUILD_PROGRAMS)
  add_subdirectory(tools/press)
  add_subdirectory(tools/bench)
  add_subdirectory(interop)
  add_subdirectory(guest)
endif()

if(FLARE_BUILD_BENCHMARKS)
  file(GLOB sources CONFIGURE_DEPENDS benchmark/*.cc)
  flare_add_program(flare_benchmark ${sources})
  target_link_libraries(flare_benchmark PRIVATE test_support benchmark::benchmark_main)
endif()
