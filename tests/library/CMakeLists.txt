# flare in a shared library, which a program without flare loads.

add_library(flare_in_a_library MODULE flare_in_a_library.cc)
flare_enable_warnings(flare_in_a_library)
target_link_libraries(flare_in_a_library PRIVATE flare::flare)
# Unoptimised, as the host is, it calls the same inline functions of std::mutex that the host exports.
target_compile_options(flare_in_a_library PRIVATE -O0)
set(library $<TARGET_FILE:flare_in_a_library>)

flare_add_test(host_test host_test.cc)
set_target_properties(host_test PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(host_test flare_in_a_library)
target_link_libraries(host_test PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE host_test.cc APPEND PROPERTY COMPILE_DEFINITIONS LIBRARY="${library}")

# A library that is there from the start may be searched before or after the C library.
function(add_preloaded_test name preload)
  add_test(NAME SharedLibrary.${name} COMMAND host_test --gtest_filter=*Locks*)
  set_tests_properties(SharedLibrary.${name} PROPERTIES ENVIRONMENT "LD_PRELOAD=${preload}"
                       TIMEOUT ${test_timeout_s})
endfunction()

add_preloaded_test(WorksIfItIsSearchedFirst ${library})
add_preloaded_test(WorksIfItIsSearchedLast libc.so.6:libstdc++.so.6:${library})
