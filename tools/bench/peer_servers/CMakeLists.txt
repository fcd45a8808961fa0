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
set(programs "${root}/tools/bench/programs")
set(generated echo.pb.cc echo.grpc.pb.cc streams.pb.cc streams.grpc.pb.cc)
add_custom_command(
  OUTPUT ${generated}
  COMMAND protobuf::protoc "-I${echo}" "-I${programs}" --cpp_out=. --grpc_out=.
          "--plugin=protoc-gen-grpc=${GRPC_PLUGIN}" echo.proto streams.proto
  DEPENDS "${echo}/echo.proto" "${programs}/streams.proto")
add_executable(grpc_cpp grpc_cpp.cpp ${generated} "${echo}/workload.cc"
               "${root}/flare/init/internal/allocator.cc")
target_compile_features(grpc_cpp PRIVATE cxx_std_17)
target_include_directories(grpc_cpp PRIVATE "${PROJECT_BINARY_DIR}" "${root}")
# With the allocator that flare's programs have, and its settings.
target_link_libraries(grpc_cpp PRIVATE ${GRPCPP} ${GRPC} ${GPR} absl::synchronization gflags
                      protobuf::libprotobuf -Wl,--no-as-needed jemalloc)
