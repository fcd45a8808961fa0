add_executable(gdb_subject subject.cc)
flare_enable_warnings(gdb_subject)
target_link_libraries(gdb_subject PRIVATE flare_fiber)

# Fibers' stacks are read on x86-64 only.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_test(NAME GdbScript
           COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/gdb_test.py" $<TARGET_FILE:gdb_subject>)
  set_tests_properties(GdbScript PROPERTIES TIMEOUT ${test_timeout_s})
endif()
