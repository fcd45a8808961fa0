// What flare:// adds for streams. docs/protocols.md describes their frames.
#pragma once

#include <memory>

#include "flare/rpc/internal/call/stream.h"
#include "flare/rpc/protocol/internal/flare/frame.h"

namespace flare::internal {

struct ClientCall;
class ClientConnection;
class ServerConnection;

// Each takes the frame that `frames` is at, which is a stream's.
void ReceiveStreamRequest(FlareFrameReader& frames, ServerConnection& connection);
void FailStreamRequest(const FlareMeta& meta, const Status& why, ServerConnection& connection);
void ReceiveStreamReply(FlareFrameReader& frames, ClientConnection& connection);

std::unique_ptr<StreamCodec> NewFlareStreamCodec(ClientConnection& connection,
                                                 const ClientCall& call);

}  // namespace flare::internal
