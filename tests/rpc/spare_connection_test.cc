// A call does not queue behind the others of its channel.
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/rpc/internal/client/backend.h"
#include "flare/rpc/protocol/internal/flare/codec.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/http_peer.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;

constexpr int kMostConnections = 33;

// flare://, as if its servers took two calls on a connection.
const internal::Protocol kNarrow = {.name = "narrow",
                                    .encoding = internal::Encoding::kBinary,
                                    .replies = internal::Replies::kById,
                                    .detect = nullptr,
                                    .new_server_codec = nullptr,
                                    .new_client_codec = [](internal::ClientConnection& connection) {
                                      connection.SetCapacity(2);
                                      return internal::NewFlareClientCodec(connection);
                                    }};

// Calls straight through a Backend, so that no retry hides what it does.
class SpareConnections : public ::testing::Test {
 protected:
  // More than the kernel takes, and than a call will queue behind. Copies share its bytes.
  static const NoncontiguousBuffer& Large() {
    static const auto& large =
        *new NoncontiguousBuffer(CreateBufferSlow(std::string(24 << 20, 'x')));
    return large;
  }

  void Open(const Endpoint& address, const internal::Protocol& protocol,
            const internal::ConnectionOptions& options = {}) {
    backend_.emplace(protocol, internal::ServerAddress{address, "localhost", nullptr}, 1, options);
  }
  static const internal::Protocol& Flare() { return **internal::FindProtocol("flare"); }

  Status Call(const NoncontiguousBuffer& attachment = {}, internal::Duration timeout = kPatience) {
    const auto& method = *Note::descriptor()->file()->service(0)->method(0);
    internal::MethodRequest request(method, method.full_name());
    const HttpHeaders metadata;
    request.attachment = &attachment;
    request.metadata = &metadata;
    request.deadline = ReadSteadyClock() + timeout;
    internal::Attempt attempt(request, cancellation_, ReadSteadyClock());
    backend_->Call(attempt);
    return attempt.status;
  }
  Future<Status> Start(const NoncontiguousBuffer& attachment = {}) {
    return fiber::Async([this, attachment] { return Call(attachment); });
  }
  void CancelAll() { cancellation_.Cancel(); }

  // Makes so many calls that are all in the server at once. Returns how many connections they took.
  size_t ConnectionsFor(int calls, const internal::Protocol& protocol) {
    fiber::Latch all_here(calls);
    std::mutex mutex;
    std::set<std::string> peers;
    ProbeServer probe;
    probe.service.first = [&](auto&, auto*, RpcServerController* controller) {
      all_here.count_down();
      EXPECT_TRUE(all_here.wait_for(kPatience));
      const std::lock_guard lock(mutex);
      peers.insert(controller->GetRemotePeer().ToString());
    };
    probe.Start();
    Open(probe.address, protocol);
    std::vector<Future<Status>> started(calls);
    for (auto& call : started) call = Start();
    for (auto& call : started) EXPECT_TRUE(fiber::BlockingGet(&call).ok());
    backend_.reset();
    return peers.size();
  }

  // Starts a large call, and accepts its connection, from which it reads next to nothing.
  RawPeer Clog(RawListener& listener, std::vector<Future<Status>>* calls) {
    calls->push_back(Start(Large()));
    RawPeer peer = listener.Accept();
    EXPECT_EQ(peer.Read(4), "CPRF");
    return peer;
  }

 private:
  Runtime runtime_{WithWorkers(2)};
  internal::CancelSignal cancellation_;
  std::optional<internal::Backend> backend_;
};

TEST_F(SpareConnections, OpenOnlyAtThePeersLimitAndUpToABound) {
  EXPECT_EQ(ConnectionsFor(7, Flare()), 1U);
  EXPECT_EQ(ConnectionsFor(7, kNarrow), 4U);
  EXPECT_EQ(ConnectionsFor(100, kNarrow), size_t{kMostConnections});
}

TEST_F(SpareConnections, ExpireWhenIdleButNeverUnderACall) {
  RawListener listener;
  Open(listener.address(), kNarrow, {.idle_timeout = 20ms});
  auto first = Start();
  RawPeer regular = listener.Accept();
  auto second = Start();
  ReadFrame(regular);
  ReadFrame(regular);
  EXPECT_EQ(Call({}, 100ms).code(), rpc::STATUS_TIMEOUT);
  RawPeer spare = listener.Accept();
  while (!ReadFrame(spare).empty()) {
  }
  EXPECT_TRUE(spare.Ends());
  CancelAll();
  EXPECT_EQ(fiber::BlockingGet(&first).code(), rpc::STATUS_CANCELLED);
  EXPECT_EQ(fiber::BlockingGet(&second).code(), rpc::STATUS_CANCELLED);
}

TEST_F(SpareConnections, TakeCallsPastARequestThatIsNotRead) {
  RawListener listener;
  Open(listener.address(), Flare());
  std::vector<Future<Status>> calls;
  const RawPeer clogged = Clog(listener, &calls);
  calls.push_back(Start());
  RawPeer spare = listener.Accept();
  EXPECT_TRUE(Has(ReadFrame(spare), "Probe.First"));
  CancelAll();
  for (auto& call : calls) fiber::BlockingGet(&call);
}

TEST_F(SpareConnections, MakeCallersWaitWhenAllAreClogged) {
  RawListener listener;
  Open(listener.address(), Flare());
  std::vector<Future<Status>> calls;
  std::vector<RawPeer> peers;
  while (peers.size() != kMostConnections) peers.push_back(Clog(listener, &calls));
  calls.push_back(Start(CreateBufferSlow("patient")));
  const Status hasty = Call({}, 50ms);
  EXPECT_EQ(hasty.code(), rpc::STATUS_TIMEOUT);
  EXPECT_TRUE(Has(hasty.message(), "not sent")) << hasty.ToString();

  // The one that waits goes where there is room again.
  RawPeer& peer = peers[5];
  const std::string sizes = peer.Read(12);
  peer.Read(static_cast<uint8_t>(sizes[0]) + Large().ByteSize());
  EXPECT_TRUE(ReadFrame(peer).ends_with("patient"));
  CancelAll();
  for (auto& call : calls) EXPECT_EQ(fiber::BlockingGet(&call).code(), rpc::STATUS_CANCELLED);
}

TEST_F(SpareConnections, GiveRoomToTheCallerThatHasWaitedLongest) {
  RawListener listener;
  Open(listener.address(), Flare());
  std::vector<Future<Status>> calls;
  std::vector<RawPeer> peers;
  while (peers.size() != kMostConnections) peers.push_back(Clog(listener, &calls));
  for (char name = 'a'; name != 'i'; ++name) {
    NoncontiguousBuffer attachment = CreateBufferSlow(std::string(1, name));
    attachment.Append(Large());
    calls.push_back(Start(attachment));
    EXPECT_EQ(Call({}, 100ms).code(), rpc::STATUS_TIMEOUT);  // It gives up its place behind that.
  }

  std::string order;
  for (int i = 0; i != 3; ++i) {
    RawPeer& peer = peers[i];
    peer.Read(static_cast<uint8_t>(peer.Read(12)[0]) + Large().ByteSize());
    peer.Read(static_cast<uint8_t>(peer.Read(16)[4]));
    order += peer.Read(1);
  }
  // The kernel may take a whole request, and its connection then has room for the next one too.
  EXPECT_EQ(order[0], 'a');
  EXPECT_TRUE(std::ranges::is_sorted(order)) << order;
  CancelAll();
  for (auto& call : calls) EXPECT_EQ(fiber::BlockingGet(&call).code(), rpc::STATUS_CANCELLED);
}

}  // namespace
}  // namespace flare::test
