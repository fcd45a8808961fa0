foreach(suite Metrics StatusViews StatusPage)
  add_test(NAME Admin.${suite}
           COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/admin_test.py" $<TARGET_FILE:server> ${suite})
  set_tests_properties(Admin.${suite} PROPERTIES TIMEOUT ${test_timeout_s})
endforeach()
