flare_add_proto(catalog_proto catalog.proto)

flare_add_program(fleet fleet.cc)
target_link_libraries(fleet PRIVATE catalog_proto)
