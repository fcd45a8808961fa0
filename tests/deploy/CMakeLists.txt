# PyYAML is a package of the distribution's own Python.
foreach(suite Alerts Dashboard Kubernetes)
  add_test(NAME Deploy.${suite}
           COMMAND /usr/bin/python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/deploy_test.py"
                   $<TARGET_FILE:server> $<TARGET_FILE:relay> ${suite})
  set_tests_properties(Deploy.${suite} PROPERTIES TIMEOUT ${test_timeout_s})
endforeach()
