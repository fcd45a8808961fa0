set(suites Metrics StatusViews)
find_program(FLARE_CHROMEDRIVER chromedriver)
if(NOT FLARE_CHROMEDRIVER)
  message(STATUS "No chromedriver, so the status page is not tested: see tools/setup browser")
elseif(NOT FLARE_SANITIZE)
  list(APPEND suites StatusPage)
endif()

foreach(suite IN LISTS suites)
  add_test(NAME Admin.${suite}
           COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/admin_test.py" $<TARGET_FILE:server> ${suite})
  set_tests_properties(Admin.${suite} PROPERTIES TIMEOUT ${test_timeout_s})
endforeach()
