flare_add_test(press_test gate_test.cc input_test.cc measuring_test.cc metrics_test.cc
               placeholder_test.cc program_test.cc results_test.cc)
target_link_libraries(press_test PRIVATE archive_proto press_core)
target_compile_definitions(press_test PRIVATE
  PRESS_PROGRAM="$<TARGET_FILE:press>" SERVER_PROGRAM="$<TARGET_FILE:server>")
add_dependencies(press_test press server)

# grpcio is a package of the distribution's own Python.
add_test(NAME Press.UsesTheReflectionOfGrpcio
         COMMAND /usr/bin/python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/grpcio_test.py")
set_tests_properties(Press.UsesTheReflectionOfGrpcio PROPERTIES TIMEOUT ${test_timeout_s}
                     ENVIRONMENT "PRESS=$<TARGET_FILE:press>;GRPC_PROTOS=${GRPC_PROTOS}")

add_test(NAME Histogram.AgreesWithHdrHistogram
         COMMAND "${PROJECT_SOURCE_DIR}/tests/support/python_with"
                 "${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt" "${CMAKE_CURRENT_BINARY_DIR}/venv"
                 "${CMAKE_CURRENT_SOURCE_DIR}/hdrhistogram_test.py" $<TARGET_FILE:press>)
set_tests_properties(Histogram.AgreesWithHdrHistogram PROPERTIES
                     TIMEOUT ${test_timeout_s} SKIP_RETURN_CODE 77)
