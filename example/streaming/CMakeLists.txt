flare_add_proto(archive_proto archive.proto)

flare_add_program(streaming_server server.cc ../echo/serve.cc)
target_link_libraries(streaming_server PRIVATE archive_proto)

flare_add_program(streaming_client client.cc)
target_link_libraries(streaming_client PRIVATE archive_proto)
