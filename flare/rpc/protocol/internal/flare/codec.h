#pragma once

#include "flare/rpc/internal/call/protocol.h"

namespace flare::internal {

Protocol::Match DetectFlare(std::string_view prefix);
std::unique_ptr<ServerCodec> NewFlareServerCodec(ServerConnection& connection);
std::unique_ptr<ClientCodec> NewFlareClientCodec(ClientConnection& connection);

}  // namespace flare::internal
