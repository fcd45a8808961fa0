# The client that takes URLs, and bodies that stream on either side.

file(GLOB sources CONFIGURE_DEPENDS *.cc)
flare_add_test(plain_http_test ${sources})
target_link_libraries(plain_http_test PRIVATE flare::flare)
target_link_libraries(plain_http_test PRIVATE echo_proto nghttp2::nghttp2 rpc_test_proto)  # The peers.
