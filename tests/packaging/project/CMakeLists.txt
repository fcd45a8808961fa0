# A user's project. The test copies this file and some examples out of the checkout.
cmake_minimum_required(VERSION 3.22)
project(greeter LANGUAGES CXX)

if(FLARE_URL)
  include(FetchContent)
  FetchContent_Declare(flare GIT_REPOSITORY "${FLARE_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(flare)
else()
  find_package(flare 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

flare_add_proto(greeter_proto greeter.proto)
add_executable(hello hello.cc)
target_link_libraries(hello PRIVATE greeter_proto flare::flare)

add_executable(greet greet.cc)
target_link_libraries(greet PRIVATE greeter_proto flare::flare)

add_library(greeter_library MODULE greeter_library.cc)
target_link_libraries(greeter_library PRIVATE greeter_proto flare::flare)

flare_add_proto(options_proto options.proto)

if(COMPONENTS)
  add_executable(stores stores.cpp)
  target_link_libraries(stores PRIVATE flare::postgres flare::redis)
endif()
