# flare in a shared library, which a program without flare loads.

add_library(flare_in_a_library MODULE flare_in_a_library.cc)
flare_enable_warnings(flare_in_a_library)
target_link_libraries(flare_in_a_library PRIVATE flare::flare)
set(library $<TARGET_FILE:flare_in_a_library>)

flare_add_test(host_test host_test.cc)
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
