# The gRPC C++ peer of tools/bench/peers, which builds it. It is a project of its own, so that
# flare's build needs no gRPC.
cmake_minimum_required(VERSION 3.22)
project(grpc_cpp CXX)

find_package(Protobuf REQUIRED)
find_library(GRPCPP grpc++ REQUIRED)
find_library(GRPC grpc REQUIRED)
find_library(GPR gpr REQUIRED)
find_package(absl REQUIRED)
find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

get_filename_component(root "${PROJECT_SOURCE_DIR}/../../.." ABSOLUTE)
set(echo "${root}/example/echo")
add_custom_command(
  OUTPUT echo.pb.cc echo.grpc.pb.cc
  COMMAND protobuf::protoc "-I${echo}" --cpp_out=. --grpc_out=.
          "--plugin=protoc-gen-grpc=${GRPC_PLUGIN}" echo.proto
  DEPENDS "${echo}/echo.proto")
add_executable(grpc_cpp grpc_cpp.cpp echo.pb.cc echo.grpc.pb.cc "${echo}/workload.cc"
               "${root}/flare/init/internal/allocator.cc")
target_compile_features(grpc_cpp PRIVATE cxx_std_17)
target_include_directories(grpc_cpp PRIVATE "${PROJECT_BINARY_DIR}" "${root}")
# With the allocator that flare's programs have, and its settings.
target_link_libraries(grpc_cpp PRIVATE ${GRPCPP} ${GRPC} ${GPR} absl::synchronization gflags
                      protobuf::libprotobuf -Wl,--no-as-needed jemalloc)
