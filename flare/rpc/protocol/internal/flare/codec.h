#pragma once

#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/protocol/internal/flare/frame.h"

namespace flare::internal {

Protocol::Match DetectFlare(std::string_view prefix);
std::unique_ptr<ServerCodec> NewFlareServerCodec(ServerConnection& connection);
std::unique_ptr<ClientCodec> NewFlareClientCodec(ClientConnection& connection);

// What it adds for streams, in streams.cc. docs/reference/wire-formats.md describes their frames.
// The first two take the frame that `frames` is at, which is a stream's.
void ReceiveStreamRequest(FlareFrameReader& frames, ServerConnection& connection);
void ReceiveStreamReply(FlareFrameReader& frames, ClientConnection& connection);
std::unique_ptr<StreamCodec> NewFlareStreamCodec(ClientConnection& connection,
                                                 const Attempt& attempt);

}  // namespace flare::internal
