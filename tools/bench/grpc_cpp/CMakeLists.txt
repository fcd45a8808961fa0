# The peer of tools/bench/grpc, which builds it. It is a project of its own, so that flare's build
# needs no gRPC.
cmake_minimum_required(VERSION 3.22)
project(grpc_cpp_echo CXX)

find_package(Protobuf REQUIRED)
find_library(GRPCPP grpc++ REQUIRED)
find_library(GRPC grpc REQUIRED)
find_library(GPR gpr REQUIRED)
find_package(absl REQUIRED)
find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

set(protos "${PROJECT_SOURCE_DIR}/../../../example/echo")
add_custom_command(
  OUTPUT echo.pb.cc echo.grpc.pb.cc
  COMMAND protobuf::protoc "-I${protos}" --cpp_out=. --grpc_out=.
          "--plugin=protoc-gen-grpc=${GRPC_PLUGIN}" echo.proto
  DEPENDS "${protos}/echo.proto")
add_executable(grpc_cpp_echo server.cpp echo.pb.cc echo.grpc.pb.cc)
target_compile_features(grpc_cpp_echo PRIVATE cxx_std_17)
target_include_directories(grpc_cpp_echo PRIVATE "${PROJECT_BINARY_DIR}")
# With the allocator that flare's programs have.
target_link_libraries(grpc_cpp_echo PRIVATE ${GRPCPP} ${GRPC} ${GPR} absl::synchronization
                      protobuf::libprotobuf -Wl,--no-as-needed jemalloc)
