// The descriptors of gRPC's standard services.
//
// Protobuf ends a process in which two libraries define the same name, and an application may well
// link gRPC's own health.proto. So our messages are compiled in packages of our own, and these
// descriptors, which have the standard names, are in a private pool.
#pragma once

#include <array>

namespace google::protobuf {
class ServiceDescriptor;
}  // namespace google::protobuf

namespace flare::internal {

const google::protobuf::ServiceDescriptor* GrpcHealthService();

// v1, and then v1alpha.
std::array<const google::protobuf::ServiceDescriptor*, 2> GrpcReflectionServices();

}  // namespace flare::internal
