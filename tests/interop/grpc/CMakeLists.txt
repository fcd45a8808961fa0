flare_add_proto(grpc_interop_proto interop.proto)
add_executable(grpc_interop client_cases.cc main.cc test_service.cc)
flare_enable_warnings(grpc_interop)
target_link_libraries(grpc_interop PRIVATE grpc_interop_proto GTest::gtest press_core)

# grpcio is a package of the distribution's own Python.
foreach(suite GrpcioClient FlareClient Tls StandardServices Stopping Http2)
  add_test(NAME Grpc.${suite}
           COMMAND /usr/bin/python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/grpc_test.py" ${suite})
  set_tests_properties(Grpc.${suite} PROPERTIES TIMEOUT ${test_timeout_s}
                       ENVIRONMENT
                       "GRPC_INTEROP=$<TARGET_FILE:grpc_interop>;GRPC_PROTOS=${GRPC_PROTOS}")
endforeach()
