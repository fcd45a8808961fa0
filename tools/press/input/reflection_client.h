#pragma once

#include <google/protobuf/descriptor.pb.h>

#include <string>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/status.h"

namespace flare {
class RpcChannel;
class RpcClientController;
}  // namespace flare

namespace flare::press {

struct ReflectedServices {
  std::vector<std::string> names;  // In full.
  // Each comes after its imports, so a DescriptorPool can build them in order.
  google::protobuf::FileDescriptorSet files;
  // Servers list services that they cannot describe. If so, why the first was left out.
  Status left_out;
};

// Asks a server, by gRPC's reflection, for every service that it lists. The channel must carry
// streams both ways, as grpc:// and flare:// do. Waits up to 10 s. `controller` may have
// metadata, such as a credential.
Expected<ReflectedServices, Status> FetchServices(RpcChannel& channel,
                                                  RpcClientController& controller);

}  // namespace flare::press
