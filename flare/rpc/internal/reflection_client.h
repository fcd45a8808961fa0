#pragma once

#include <google/protobuf/descriptor.pb.h>

#include <string>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/status.h"

namespace flare {
class RpcChannel;
}  // namespace flare

namespace flare::internal {

// Asks a server, by gRPC's reflection, for the file that defines `symbol` (such as "pkg.Service")
// and all that it imports. Each file comes after its imports, so a DescriptorPool can build them in
// order. The channel must carry streams both ways, as grpc:// and flare:// do. Waits up to 10 s.
Expected<google::protobuf::FileDescriptorSet, Status> FetchDescriptors(RpcChannel& channel,
                                                                       std::string_view symbol);

struct ReflectedServices {
  std::vector<std::string> names;  // In full.
  google::protobuf::FileDescriptorSet files;
  // Servers list services that they cannot describe. If so, why the first was left out.
  Status left_out;
};

// The same, for every service that the server lists.
Expected<ReflectedServices, Status> FetchServices(RpcChannel& channel);

}  // namespace flare::internal
