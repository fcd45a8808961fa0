add_test(NAME BenchmarkHarness
         COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/bench_test.py" $<TARGET_FILE_DIR:bench_floor>)
set_tests_properties(BenchmarkHarness PROPERTIES TIMEOUT ${test_timeout_s})
