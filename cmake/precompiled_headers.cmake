# Most of a file's compile time goes into the headers of other libraries, so they are compiled once.
# This is for flare's own build tree. -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON turns it off.

# flare_add_precompiled_headers(<name> [HEADERS <header>...] [OPTIONS <option>...])
function(flare_add_precompiled_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;OPTIONS")
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
  add_library(${name} OBJECT "${CMAKE_CURRENT_BINARY_DIR}/${name}.cc")
  target_precompile_headers(${name} PRIVATE
    <algorithm> <array> <atomic> <charconv> <chrono> <cmath> <condition_variable> <deque>
    <filesystem> <fstream> <functional> <map> <memory> <mutex> <optional> <random> <set> <span>
    <string> <thread> <unordered_map> <vector> <fmt/format.h> <glog/logging.h>
    <google/protobuf/descriptor.pb.h> <google/protobuf/service.h> ${arg_HEADERS})
  # It takes flare_base's settings without linking it, as flare_base may use it.
  target_include_directories(${name} SYSTEM PRIVATE
                             $<TARGET_PROPERTY:flare_base,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(${name} PRIVATE
                             $<TARGET_PROPERTY:flare_base,INTERFACE_COMPILE_DEFINITIONS>)
  target_compile_options(${name} PRIVATE ${arg_OPTIONS}
                         $<TARGET_PROPERTY:flare_base,INTERFACE_COMPILE_OPTIONS>)
  _flare_suit_shared_libraries(${name})
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON CXX_COMPILER_LAUNCHER "")
endfunction()

# Gives them to every target in and below <folder>. A compiler accepts only headers that were
# compiled at the same level of optimisation, so the unoptimised tests have their own.
function(flare_use_precompiled_headers folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(options ${target} COMPILE_OPTIONS)
    if(NOT type MATCHES "EXECUTABLE|STATIC_LIBRARY")
      continue()
    endif()
    _flare_suit_shared_libraries(${target})  # As the headers were compiled.
    if(FLARE_BUILD_TESTS AND "-O0" IN_LIST options)
      target_precompile_headers(${target} REUSE_FROM precompiled_for_tests)
      # It also insists on the same macros.
      get_target_property(libraries ${target} LINK_LIBRARIES)
      if(NOT libraries MATCHES "GTest::")
        target_compile_options(${target} PRIVATE
                               $<TARGET_PROPERTY:precompiled_for_tests,COMPILE_OPTIONS>)
        target_compile_definitions(${target} PRIVATE
                                   $<TARGET_PROPERTY:precompiled_for_tests,COMPILE_DEFINITIONS>)
      endif()
    else()
      target_precompile_headers(${target} REUSE_FROM precompiled)
    endif()
  endforeach()
  get_directory_property(subfolders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    flare_use_precompiled_headers("${subfolder}")
  endforeach()
endfunction()

flare_add_precompiled_headers(precompiled)
set(folders example tools/press)
if(FLARE_BUILD_TESTS)
  flare_add_precompiled_headers(precompiled_for_tests HEADERS <gtest/gtest.h> OPTIONS -O0)
  target_link_libraries(precompiled_for_tests PRIVATE GTest::gtest)
  list(APPEND folders tests)
endif()
# The plain library goes without: that shows a missing include, and lets clones share it in ccache.
if(FLARE_SANITIZE OR FLARE_TRACE_SHARING)
  list(APPEND folders flare)
endif()
foreach(folder IN LISTS folders)
  flare_use_precompiled_headers("${PROJECT_SOURCE_DIR}/${folder}")
endforeach()
