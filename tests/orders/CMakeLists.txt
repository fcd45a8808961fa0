flare_add_test(orders_pricing_test "${PROJECT_SOURCE_DIR}/example/orders/pricing_test.cc")
target_link_libraries(orders_pricing_test PRIVATE orders_pricing GTest::gmock)

# grpcio is a package of the distribution's own Python.
foreach(suite Calls Demo Press)
  add_test(NAME Orders.${suite}
           COMMAND /usr/bin/python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/orders_test.py"
                   $<TARGET_FILE_DIR:orders> ${suite})
  set_tests_properties(Orders.${suite} PROPERTIES TIMEOUT ${test_timeout_s})
endforeach()
