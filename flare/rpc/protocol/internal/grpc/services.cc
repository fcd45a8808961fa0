#include "flare/rpc/protocol/internal/grpc/services.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <string>

#include "flare/base/logging.h"
#include "flare/rpc/protocol/internal/grpc/health.pb.h"
#include "flare/rpc/protocol/internal/grpc/reflection.pb.h"

namespace flare::internal {
namespace {

namespace pb = google::protobuf;

// Copies the file of `message` into a pool that lasts for ever, and returns its one service.
const pb::ServiceDescriptor* Rename(const pb::Descriptor* message, const std::string& package,
                                    const std::string& name) {
  static auto& pool = *new pb::DescriptorPool;
  pb::FileDescriptorProto file;
  message->file()->CopyTo(&file);
  const auto requalify = [&](std::string* type) {
    type->replace(1, file.package().size(), package);
  };
  for (pb::DescriptorProto& type : *file.mutable_message_type()) {
    for (pb::FieldDescriptorProto& field : *type.mutable_field()) {
      if (field.has_type_name()) requalify(field.mutable_type_name());
    }
  }
  for (pb::MethodDescriptorProto& method : *file.mutable_service(0)->mutable_method()) {
    requalify(method.mutable_input_type());
    requalify(method.mutable_output_type());
  }
  file.set_package(package);
  file.set_name(name);
  const pb::FileDescriptor* built = pool.BuildFile(file);
  FLARE_CHECK(built, "cannot build the descriptor of {}", name);
  return built->service(0);
}

struct Services {
  const pb::Descriptor* request = reflection::ServerReflectionRequest::descriptor();
  const pb::ServiceDescriptor* health = Rename(health::HealthCheckRequest::descriptor(),
                                               "grpc.health.v1", "grpc/health/v1/health.proto");
  const pb::ServiceDescriptor* v1 =
      Rename(request, "grpc.reflection.v1", "grpc/reflection/v1/reflection.proto");
  const pb::ServiceDescriptor* v1alpha =
      Rename(request, "grpc.reflection.v1alpha", "grpc/reflection/v1alpha/reflection.proto");
};

const Services& TheServices() {
  static const Services services;
  return services;
}

}  // namespace

const pb::ServiceDescriptor* GrpcHealthService() { return TheServices().health; }

std::array<const pb::ServiceDescriptor*, 2> GrpcReflectionServices() {
  return {TheServices().v1, TheServices().v1alpha};
}

}  // namespace flare::internal
