#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "flare/io/internal/connection.h"
#include "flare/rpc/protocol/internal/protocol.h"

namespace flare::internal {

class ServerCall;
class ServerCore;

// A client's connection. It finds out which protocol the client speaks, has that codec cut its
// bytes into calls, and starts them. It stays alive until the last of them has ended.
class ServerConnection final : public Connection {
 public:
  ServerConnection(std::shared_ptr<ServerCore> server, UniqueFd fd, Endpoint peer);
  ~ServerConnection() override;

  // For the codec, on the strand: starts `call`, or answers it at once if it has failed.
  void Dispatch(std::unique_ptr<ServerCall> call);

  // Takes no more calls, and closes once those in flight have been answered. Any thread may call
  // it.
  void Drain();

  void OnCallEnded(size_t request_bytes);

  ServerCore& server() const { return *server_; }
  // On the strand: when the bytes that are being decoded were read.
  SteadyTime received_at() const { return received_at_; }

 private:
  void OnInput(NoncontiguousBuffer& input) override;
  void OnEndOfInput(NoncontiguousBuffer& input) override;
  void OnClosed(const Status& reason) override;
  bool WantsInput() override;
  void OnPoke() override;

  Status Decode(NoncontiguousBuffer& input);

  const std::shared_ptr<ServerCore> server_;
  std::unique_ptr<ServerCodec> codec_;  // Null until the protocol is known.
  SteadyTime received_at_;

  // The calls in flight, and above them the bytes of their requests: one operation counts both.
  // While there are any, they hold one reference between them.
  static constexpr int kCallBits = 24;
  static constexpr uint64_t kCallMask = (uint64_t{1} << kCallBits) - 1;
  std::atomic<uint64_t> in_flight_{0};
  std::atomic<bool> draining_{false};
};

}  // namespace flare::internal
