# matplotlib is a package of the distribution's own Python.
add_test(NAME BenchmarkHarness
         COMMAND /usr/bin/python3 "${CMAKE_CURRENT_SOURCE_DIR}/bench_test.py"
                 $<TARGET_FILE_DIR:bench_floor>)
set_tests_properties(BenchmarkHarness PROPERTIES TIMEOUT ${test_timeout_s})

add_test(NAME BenchmarkScaling
         COMMAND /usr/bin/python3 "${CMAKE_CURRENT_SOURCE_DIR}/scaling_test.py")
set_tests_properties(BenchmarkScaling PROPERTIES TIMEOUT ${test_timeout_s})

add_test(NAME Soak
         COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/soak_test.py" "${PROJECT_BINARY_DIR}")
set_tests_properties(Soak PROPERTIES TIMEOUT ${test_timeout_s})
