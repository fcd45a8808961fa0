#include "tools/press/input/stream_call.h"

#include <google/protobuf/descriptor.h>

#include <memory>

#include "flare/fiber/fiber.h"
#include "flare/fiber/latch.h"
#include "flare/rpc/internal/generated.h"

namespace flare::press {
namespace {

void Send(const StreamCall& call, internal::StreamEnd& stream, const fiber::Latch& ended,
          MessageLog& log) {
  const uint32_t count = call.method.client_streaming() ? call.plan.requests : 1;
  SteadyTime due = ReadSteadyClock();
  for (uint32_t sent = 0; sent < count; ++sent, due += call.plan.interval) {
    if (sent > 0 && call.plan.interval.count() > 0 && ended.wait_until(due)) return;
    if (!stream.Write(&call.next_request(), sent + 1 == count, /*compressible=*/true)) return;
    log.NoteSent();
  }
}

Status Receive(const StreamCall& call, internal::StreamEnd& stream, MessageLog& log) {
  const uint32_t most = call.method.server_streaming() ? call.plan.replies : 0;
  for (uint64_t received = 1; stream.Read(&call.reply); ++received) {
    log.NoteReceived();
    if (!call.on_reply() || received == most) return {};
  }
  return stream.status();
}

}  // namespace

Status StreamCall::Run(RpcChannel& channel, RpcClientController& controller,
                       MessageLog& log) const {
  const std::shared_ptr<internal::StreamEnd> stream =
      internal::OpenStream(internal::Stub(&channel), &method, &controller);
  fiber::Latch ended(1);
  Fiber sender;
  // A server may answer before it has read everything, and then wait for its answers to be read.
  if (method.client_streaming()) {
    sender = Fiber([&] { Send(*this, *stream, ended, log); });
  } else {
    Send(*this, *stream, ended, log);
  }
  Status status = Receive(*this, *stream, log);
  stream->CloseReader();
  ended.count_down();
  if (sender.joinable()) sender.join();
  return status;
}

}  // namespace flare::press
