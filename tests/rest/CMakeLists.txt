flare_add_proto(library_proto library.proto IMPORT_ROOT "${PROJECT_SOURCE_DIR}")
target_compile_options(library_proto PRIVATE -O0)

# rest_test is a program that compiles google/api itself, and library_server one that does not.
file(GLOB protos "${PROJECT_SOURCE_DIR}/flare/imports/google/api/*.proto")
flare_add_proto(own_google_api ${protos} IMPORT_ROOT "${PROJECT_SOURCE_DIR}/flare/imports")
target_compile_options(own_google_api PRIVATE -O0)

flare_add_test(rest_test binding_test.cc plain_routes_test.cc rest_test.cc
               $<TARGET_OBJECTS:own_google_api>)
target_link_libraries(rest_test PRIVATE library_proto rpc_test_proto nghttp2::nghttp2)

flare_add_program(library_server library_server.cc)
target_link_libraries(library_server PRIVATE echo_serve library_proto)

set(script -B "${CMAKE_CURRENT_SOURCE_DIR}/clients_test.py" $<TARGET_FILE:library_server>
           $<TARGET_FILE:rest_orders>)
add_test(NAME Rest.WorksWithCurl COMMAND python3 ${script} Curl)
add_test(NAME Rest.OpenApiPassesAValidator
         COMMAND "${PROJECT_SOURCE_DIR}/tests/support/python_with"
                 "${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt" "${CMAKE_CURRENT_BINARY_DIR}/venv"
                 ${script} OpenApi)
set_tests_properties(Rest.WorksWithCurl Rest.OpenApiPassesAValidator PROPERTIES
                     TIMEOUT ${test_timeout_s} SKIP_RETURN_CODE 77)
