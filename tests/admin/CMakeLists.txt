flare_add_test(profiles_test profiles_test.cc)
target_link_libraries(profiles_test PRIVATE flare_admin)

# Its profiles need the lines of its source, whatever the build type.
flare_add_program(faulty_server faulty_server.cc)
target_compile_options(faulty_server PRIVATE -g1)

set(admin_suites Metrics StatusViews)
set(faults_suites CallViews)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(reads_stacks ON)
endif()

# ThreadSanitizer holds a signal back until the stack that it should sample has gone.
if(reads_stacks AND NOT FLARE_SANITIZE MATCHES "thread")
  list(APPEND faults_suites TimeProfiles)
endif()

# Sanitizers bring their own allocator, and the peers are slow.
if(NOT FLARE_SANITIZE)
  list(APPEND faults_suites HeapProfile)

  # The distribution's comes with pprof built, which a later Go compiles on first use.
  find_program(FLARE_GO_WITH_PPROF go HINTS /usr/bin)
  if(NOT FLARE_GO_WITH_PPROF)
    message(STATUS "No go, so pprof is not tested: see tools/setup test")
  elseif(reads_stacks)
    list(APPEND faults_suites Pprof)
  endif()

  find_program(FLARE_CHROMEDRIVER chromedriver)
  if(NOT FLARE_CHROMEDRIVER)
    message(STATUS "No chromedriver, so the status page is not tested: see tools/setup browser")
  else()
    list(APPEND admin_suites StatusPage)
    if(reads_stacks)
      list(APPEND faults_suites FaultsInBrowser)
    endif()
  endif()
endif()

function(flare_add_admin_tests script server)
  foreach(suite IN LISTS ARGN)
    add_test(NAME Admin.${suite} COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/${script}"
                                         $<TARGET_FILE:${server}> ${suite})
    set_tests_properties(Admin.${suite} PROPERTIES TIMEOUT ${test_timeout_s}
                                                   ENVIRONMENT "GO=${FLARE_GO_WITH_PPROF}")
  endforeach()
endfunction()

flare_add_admin_tests(admin_test.py server ${admin_suites})
flare_add_admin_tests(faults_test.py faulty_server ${faults_suites})
