#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/service.h"

namespace flare::interop {

inline constexpr std::string_view kEchoInitial = "x-grpc-test-echo-initial";
inline constexpr std::string_view kEchoTrailing = "x-grpc-test-echo-trailing-bin";
// With this metadata, a failure has a detail: a Payload with the same bytes.
inline constexpr std::string_view kEchoDetail = "x-echo-detail-bin";
// A unary call with this metadata prints "waiting", and then "cancelled" once it is.
inline constexpr std::string_view kAwaitCancellation = "x-await-cancellation";

std::unique_ptr<Service> NewTestService();

// Writes a line to standard output, at once.
void Say(const std::string& line);

// To the server that the client's cases call: the one that they share, and a new one.
RpcChannel& Channel();
std::unique_ptr<RpcChannel> NewChannel();

}  // namespace flare::interop
