# One static library for each layer, each linking the one below it. Users link flare::flare.

# Makes flare_<layer> from <layer>.cc and all sources below <layer>/.
function(flare_add_layer layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  file(GLOB front_door CONFIGURE_DEPENDS ${layer}.cc)
  add_library(flare_${layer} STATIC ${front_door} ${sources})
  flare_enable_warnings(flare_${layer})
  _flare_suit_shared_libraries(flare_${layer})
  target_link_libraries(flare_${layer} ${ARGN})
endfunction()

flare_add_layer(base PUBLIC fmt::fmt glog::glog protobuf::libprotobuf Threads::Threads)
flare_add_layer(fiber PUBLIC flare_base PRIVATE Boost::context dw::dw elf::elf hwloc::hwloc
                unwind-generic::unwind-generic)
flare_add_layer(io PUBLIC flare_fiber PRIVATE OpenSSL::SSL)
flare_add_layer(http PUBLIC flare_io PRIVATE Boost::headers nghttp2::nghttp2)
flare_add_layer(rpc PUBLIC flare_http
                PRIVATE cares::cares lz4::lz4 snappy::snappy ZLIB::ZLIB zstd::zstd)
flare_add_layer(admin PUBLIC flare_rpc PRIVATE gflags)
flare_add_layer(init PUBLIC flare_admin gflags)
add_library(flare::flare ALIAS flare_init)

# Makes the optional library flare::<name> in the same way, if what it needs is there.
function(flare_add_component name)
  if(NOT flare_${name}_possible)
    message(STATUS "flare::${name} is left out, as ${flare_${name}_package} is not installed")
    return()
  endif()
  flare_add_layer(${name} PUBLIC flare_init ${ARGN})
  add_library(flare::${name} ALIAS flare_${name})
endfunction()

flare_add_component(postgres PRIVATE OpenSSL::SSL pq::pq)

flare_add_component(redis PRIVATE hiredis::hiredis)

target_compile_features(flare_base PUBLIC cxx_std_20)
target_include_directories(flare_base PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")

# An <errno.h> that stays right when a fiber changes threads, for users too.
target_include_directories(flare_base SYSTEM PUBLIC
                           "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/base/internal/libc>")

# Signal handlers and protobuf's descriptors point into flare for good, so dlclose must keep it.
target_link_options(flare_base INTERFACE
                    "$<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:LINKER:-z,nodelete>")

# A plugin is searched after the C library, so only in this way do its own locks reach the functions
# that count them. Other shared libraries may rely on sharing functions with their program.
target_link_options(flare_base INTERFACE
  "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>:LINKER:-Bsymbolic-functions>")

# From this release on, <fmt/core.h> declares fmt::format only on request.
if(fmt_VERSION VERSION_GREATER_EQUAL 12.2)
  target_compile_definitions(flare_base PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()

# Without probes, a frame of over 1 MiB can step over a fiber's guard into the next stack.
# Handlers run on those stacks too, so users get the option.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag("-Werror -fstack-clash-protection" FLARE_HAVE_STACK_PROBES)
if(FLARE_HAVE_STACK_PROBES)
  target_compile_options(flare_base PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-fstack-clash-protection>)
endif()

set(generated "${PROJECT_BINARY_DIR}/generated")
foreach(layer rpc admin)
  file(GLOB_RECURSE protos CONFIGURE_DEPENDS ${layer}/*.proto)
  _flare_run_protoc(messages OUTPUT "${generated}" IMPORT_PATH "${PROJECT_SOURCE_DIR}"
                    PROTOS ${protos})
  set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -w)
  target_sources(flare_${layer} PRIVATE ${messages})
endforeach()
target_include_directories(flare_rpc SYSTEM PUBLIC "$<BUILD_INTERFACE:${generated}>")

# The code for the files of google/api that a service may import. Nothing of flare's refers to it, so
# a program takes it from this archive only if it has no other copy.
file(GLOB protos CONFIGURE_DEPENDS imports/google/api/*.proto)
_flare_run_protoc(messages OUTPUT "${generated}/flare/imports"
                  IMPORT_PATH "${CMAKE_CURRENT_SOURCE_DIR}/imports" PROTOS ${protos})
add_library(flare_imports STATIC ${messages})
_flare_suit_shared_libraries(flare_imports)
set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -w)
target_include_directories(flare_imports SYSTEM PUBLIC
                           "$<BUILD_INTERFACE:${generated}/flare/imports>")
target_link_libraries(flare_imports PUBLIC flare_base)
target_link_libraries(flare_init PUBLIC flare_imports)

# The status page is compiled in, each of its files as a string literal.
foreach(name page.html elements.js graphs.js page.js)
  set(asset admin/internal/inspect/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
  file(READ ${asset} text)
  file(CONFIGURE OUTPUT "${generated}/flare/${asset}.inc" CONTENT "R\"asset(@text@)asset\"" @ONLY)
endforeach()
