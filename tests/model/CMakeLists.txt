# A test for each model, and one for each bug that the model can plant in itself.

foreach(model outbox run_queue slow_lane wake)
  set(file "${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml")
  set(check "${CMAKE_CURRENT_SOURCE_DIR}/check" "${file}")
  add_test(NAME Model.${model}.LosesNoWakeUp COMMAND ${check})

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(STRINGS "${file}" bugs REGEX "^#if.* PLANT_")
  list(TRANSFORM bugs REPLACE ".* PLANT_" "")
  foreach(bug ${bugs})
    add_test(NAME Model.${model}.Finds${bug} COMMAND ${check} ${bug})
  endforeach()
endforeach()

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT ${test_timeout_s})
