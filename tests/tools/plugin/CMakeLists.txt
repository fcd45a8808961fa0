# That these build is half of the test: imports cross folders and targets, and `money` reaches
# `shop` only through `item`.
flare_add_proto(plugin_test_money money/money.proto IMPORT_ROOT money)
flare_add_proto(plugin_test_item shop/item.proto DEPENDS plugin_test_money)
flare_add_proto(plugin_test_services shop/shop.proto awkward-names.proto generic.proto
                DEPENDS plugin_test_item)

flare_add_test(plugin_test plugin_test.cc)
target_link_libraries(plugin_test PRIVATE plugin_test_services)

if(Protobuf_VERSION VERSION_GREATER_EQUAL 32)
  flare_add_proto(editions_proto editions.proto edition_2024.proto)
  flare_add_test(editions_test editions_test.cpp)
  target_link_libraries(editions_test PRIVATE editions_proto)
endif()

# That dialect is CMake's default, and makes `unix` and `linux` macros.
if(NOT FLARE_SANITIZE)
  add_test(NAME Plugin.OutputCompilesWithGnuExtensions
           COMMAND "${CMAKE_CXX_COMPILER}" -std=gnu++20 -fsyntax-only
                   "-D$<JOIN:NDEBUG;$<TARGET_PROPERTY:plugin_test,COMPILE_DEFINITIONS>,;-D>"
                   "-I$<JOIN:$<TARGET_PROPERTY:plugin_test,INCLUDE_DIRECTORIES>,;-I>"
                   -include awkward-names.flare.pb.cc "${CMAKE_CURRENT_SOURCE_DIR}/plugin_test.cc"
           COMMAND_EXPAND_LISTS)
  set_tests_properties(Plugin.OutputCompilesWithGnuExtensions PROPERTIES TIMEOUT ${test_timeout_s})
endif()

# Passes if the plugin turns refused/<proto> down with `message`.
function(expect_refusal name proto message)
  add_test(NAME Plugin.${name}
           COMMAND "${flare_protoc}" "--plugin=$<TARGET_FILE:protoc-gen-flare>"
                   "--flare_out=${CMAKE_CURRENT_BINARY_DIR}" ${proto}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/refused")
  set_tests_properties(Plugin.${name} PROPERTIES
                       PASS_REGULAR_EXPRESSION "${message}" TIMEOUT ${test_timeout_s})
endfunction()

expect_refusal(RefusesTheLiteRuntime lite.proto "service Small needs descriptors.*LITE_RUNTIME")
expect_refusal(RefusesAClassNameThatATypeHas clash.proto "needs the name files.SyncFolder")
