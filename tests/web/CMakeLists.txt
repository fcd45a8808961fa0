# Connect, gRPC-Web and CORS: by hand in web_test, and with stock clients in stock_clients_test.py.

flare_add_proto(web_shop_proto cart.proto shop.proto IMPORT_ROOT "${PROJECT_SOURCE_DIR}")
target_compile_options(web_shop_proto PRIVATE -O0)

flare_add_test(web_test web_test.cc)
target_link_libraries(web_test PRIVATE flare::flare web_shop_proto nghttp2::nghttp2)
target_link_libraries(web_test PRIVATE rpc_test_proto)  # For the headers of the raw HTTP peers.

if(FLARE_SANITIZE)
  return()
endif()

add_executable(web_shop_server shop_server.cc)
flare_enable_warnings(web_shop_server)
target_compile_options(web_shop_server PRIVATE -O0)
target_link_libraries(web_shop_server PRIVATE flare::flare web_shop_proto)

# Fetching and compiling connect-go takes most of the time.
foreach(suite Curl ConnectGo Browser)
  add_test(NAME WebClients.${suite}
           COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/stock_clients_test.py"
                   $<TARGET_FILE:web_shop_server> ${suite})
  set_tests_properties(WebClients.${suite} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endforeach()

# For tools/checks/connect_conformance.
flare_add_proto(web_conformance_proto conformance.proto IMPORT_ROOT "${PROJECT_SOURCE_DIR}")
add_executable(web_conformance_server conformance_server.cc)
flare_enable_warnings(web_conformance_server)
foreach(target web_conformance_proto web_conformance_server)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
target_link_libraries(web_conformance_server PRIVATE flare::flare web_conformance_proto)
