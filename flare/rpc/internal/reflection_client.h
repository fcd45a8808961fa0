#pragma once

#include <google/protobuf/descriptor.pb.h>

#include <string_view>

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

}  // namespace flare::internal
