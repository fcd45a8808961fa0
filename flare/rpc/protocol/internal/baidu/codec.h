#pragma once

#include "flare/rpc/internal/call/protocol.h"

namespace flare::internal {

Protocol::Match DetectBaidu(std::string_view prefix);
std::unique_ptr<ServerCodec> NewBaiduServerCodec(ServerConnection& connection);
std::unique_ptr<ClientCodec> NewBaiduClientCodec(ClientConnection& connection);

}  // namespace flare::internal
