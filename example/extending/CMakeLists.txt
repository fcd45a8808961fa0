add_library(line_protocol STATIC line_protocol.cc)
target_link_libraries(line_protocol PUBLIC flare::flare)
flare_enable_warnings(line_protocol)
