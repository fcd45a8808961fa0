// When memory is short, producers are slowed, and only a peer that makes no progress is closed.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "tests/rpc/pressure.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {
namespace {

using internal::FlareMeta;
using std::chrono::milliseconds;

constexpr size_t kMiB = size_t{1} << 20;
constexpr std::string_view kEcho = "flare.testing.EchoService.Echo";

std::string Frame(const FlareMeta& meta) {
  return std::string(internal::FlareHead(meta, 0, 0).bytes());
}

std::string Download() {
  FlareMeta meta;
  meta.kind = FlareMeta::Kind::kRequest;
  meta.id = 1;
  meta.method = "flare.testing.EchoService.EchoStreamResponse";
  meta.method_type = FlareMeta::kStream;
  meta.flags = FlareMeta::kFirst | FlareMeta::kLast;
  return Frame(meta);
}

bool IsReset(const RawPeer& peer) {
  pollfd reset{.fd = peer.fd(), .events = 0, .revents = 0};
  return poll(&reset, 1, /*timeout=*/0) == 1;
}

void Together(int count, const std::function<void()>& work) {
  std::vector<Fiber> fibers;
  fibers.reserve(count);
  for (int i = 0; i != count; ++i) fibers.emplace_back([&] { work(); });
  for (Fiber& fiber : fibers) fiber.join();
}

Status Echo(Stub stub, const std::string& body) {
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  const auto reply = stub.Echo(Saying(body), &controller);
  return reply ? Status() : reply.error();
}

class BackPressure : public ::testing::TestWithParam<const char*> {
 protected:
  // Bytes in transit have 8 MiB.
  BackPressure() {
    options_.maximum_packet_size = 4 * kMiB;
    options_.max_buffered_bytes = 16 * kMiB;
    options_.shed_after = {};
  }

  Runtime runtime_{WithWorkers(2)};
  Server::Options options_;
  WaitingRoom room_;
};
using BackPressureOnStreams = BackPressure;
INSTANTIATE_TEST_SUITE_P(, BackPressure,
                         ::testing::Values("flare", "baidu-std", "http+pb", "grpc"));
INSTANTIATE_TEST_SUITE_P(, BackPressureOnStreams, ::testing::Values("flare", "grpc"));

TEST_P(BackPressure, RepliesThatExceedTheBudgetTogetherAllArrive) {
  constexpr int kCalls = 14;
  StreamServer host(options_);
  fiber::Latch all_started(kCalls);
  host.service.unary = [&](auto&&, Response* response, auto*) {
    all_started.count_down();
    EXPECT_TRUE(all_started.wait_for(kPatience));
    response->set_body(std::string(2 * kMiB, 'x'));
  };
  const Stub stub(host.Start(GetParam()));
  Together(kCalls, [&] { EXPECT_EQ(Echo(stub, "").ToString(), Status().ToString()); });
}

TEST_P(BackPressureOnStreams, UploadsThatExceedTheBudgetTogetherAllArrive) {
  constexpr int kStreams = 16;
  constexpr int kMessages = 16;
  StreamServer host(options_);
  host.service.upload = [&](Reader& reader, Response* response, auto*) {
    room_.Wait();
    response->set_body(std::to_string(ReadAll(reader).size()));
  };
  Stub stub(host.Start(GetParam()));
  const Request chunk = Saying(std::string(kMiB / 16, 'x'));
  std::atomic<int> written{0};
  Fiber uploads([&] {
    Together(kStreams, [&] {
      auto [reader, writer] = stub.EchoStreamRequest();
      for (int i = 0; i != kMessages && writer.Write(chunk); ++i) ++written;
      writer.Close();
      EXPECT_EQ(ReadAll(reader), Strings{std::to_string(kMessages)}) << reader.status().ToString();
    });
  });
  EXPECT_TRUE(room_.AwaitArrivals(kStreams));
  EXPECT_TRUE(Eventually([&] { return written > kStreams * kMessages * 3 / 4; }));
  room_.Open();
  uploads.join();
}

using BackPressureByHand = BackPressure;

TEST_F(BackPressureByHand, RequestsThatFillTheBudgetHalfSentAllEnd) {
  options_.max_buffered_bytes = 64 * kMiB;
  StreamServer host(options_);
  host.service.unary = [](auto&&...) {};
  host.Start();
  const std::string frame =
      RawCall(1, kEcho, Saying(std::string(2 * kMiB, 'x')).SerializeAsString());
  std::atomic<int> half_sent{0};
  std::vector<std::thread> peers;
  peers.reserve(40);
  for (int i = 0; i != 40; ++i) {
    peers.emplace_back([&] {
      RawPeer peer = RawPeer::ConnectTo(host.address);
      const std::string_view bytes = frame;
      peer.Send(bytes.substr(0, kMiB));
      ++half_sent;
      EXPECT_TRUE(Eventually([&] { return half_sent == 40; }));
      const SeenMeta reply = ReadMeta(peer.Send(bytes.substr(kMiB)));
      // Once whole, they are judged as any calls are.
      EXPECT_TRUE(reply.status == 0 || reply.never_started) << reply.description;
    });
  }
  for (std::thread& peer : peers) peer.join();
}

TEST_F(BackPressureByHand, PeersThatStopHalfWayThroughRequestsDoNotHoldTheOthersUp) {
  options_.idle_timeout = milliseconds(300);  // It shortens the time for progress too.
  StreamServer host(options_);
  host.service.unary = [&](const Request& request, auto*, auto*) {
    if (request.body().empty()) room_.Wait();
  };
  host.Start();
  const std::string large = Saying(std::string(3 * kMiB, 'x')).SerializeAsString();
  const std::string frame = RawCall(2, kEcho, large);
  std::vector<RawPeer> peers;
  for (int i = 0; i != 4; ++i) {  // Each has a call in flight, and so is not idle.
    peers.emplace_back(RawPeer::ConnectTo(host.address))
        .Send(RawCall(1, kEcho, "") + frame.substr(0, frame.size() - 1));
  }
  RawPeer healthy = RawPeer::ConnectTo(host.address);
  EXPECT_EQ(ReadMeta(healthy.Send(frame)).status, 0);
  EXPECT_TRUE(Eventually([&] { return std::any_of(peers.begin(), peers.end(), IsReset); }));
  room_.Open();
}

TEST_F(BackPressureByHand, APeerThatNeverReadsIsClosedAndAPausedStreamIsNot) {
  options_.idle_timeout = milliseconds(100);
  StreamServer host(options_);
  std::atomic<size_t> size{kMiB / 4};
  std::atomic<bool> enough{false};
  host.service.download = [&](auto&&, Writer& writer, auto*) {
    const auto message = Saying<Response>(std::string(size.exchange(24 * kMiB), 'x'));
    while (writer.Write(message) && !enough) {
    }
  };
  host.Start();
  RawPeer paused = RawPeer::ConnectTo(host.address);
  paused.Send(Download());
  EXPECT_TRUE(Eventually([&] { return size != kMiB / 4; }));
  for (int i = 0; i != 2; ++i) {
    RawPeer hoarder = RawPeer::ConnectTo(host.address);
    hoarder.Send(Download());
    EXPECT_TRUE(Eventually([&] { return IsReset(hoarder); }));
  }
  enough = true;
  RawReply reply;
  do {
    reply = ReadReply(paused);
  } while (!reply.message.empty());
  EXPECT_EQ(reply.id, 1);
  EXPECT_EQ(reply.status, 0);
}

TEST_F(BackPressureByHand, RepliesOverdrawTheBudgetOnlySoFarAndThenFailAlone) {
  constexpr int kCalls = 100;
  const NoncontiguousBuffer large = CreateBufferSlow(std::string(kMiB, 'x'));
  ProbeServer probe(options_);
  std::atomic<int> returned{0};
  probe.service.first = [&](auto&&, auto*, RpcServerController* controller) {
    room_.Wait();
    controller->SetResponseAttachment(large);
    controller->WriteResponseImmediately();
    ++returned;
  };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  for (int id = 1; id <= kCalls; ++id) peer.Send(RawCall(id, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(kCalls));
  room_.Open();
  EXPECT_TRUE(Eventually([&] { return returned == kCalls; }));
  RawPeer other = RawPeer::ConnectTo(probe.address);
  EXPECT_EQ(ReadMeta(other.Send(RawCall(1, kFirstMethod, ""))).status, 0);
  int sent = 0;
  for (int i = 0; i != kCalls; ++i) {
    const SeenMeta reply = ReadMeta(peer);
    sent += reply.status == 0;
    EXPECT_TRUE(reply.status == 0 || Has(reply.description, "max_buffered_bytes"));
    EXPECT_FALSE(reply.never_started);
  }
  EXPECT_GE(sent, 30);
  EXPECT_LT(sent, 60);  // The kernel's buffers take some.
}

TEST_F(BackPressureByHand, ASlowCallWithALargeRequestDoesNotStopItsConnection) {
  ProbeServer probe;
  probe.service.first = [&](auto&&, auto*, RpcServerController* controller) {
    room_.Wait();
    controller->WaitForCancellation(kPatience);
  };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(RawCall(1, kFirstMethod, NoteOf(std::string(33 * kMiB, 'x')).SerializeAsString()));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  room_.Open();
  EXPECT_EQ(ReadMeta(peer.Send(RawCall(2, kSecondMethod, ""))).id, 2);
  FlareMeta cancel;
  cancel.id = 1;
  cancel.cancel = true;
  EXPECT_EQ(ReadMeta(peer.Send(Frame(cancel))).status, rpc::STATUS_CANCELLED);
}

// The kernel would otherwise end them after two minutes of a closed window.
TEST_F(BackPressureByHand, NeitherEndOfAStreamHasAUserTimeout) {
  StreamServer host;
  Stub stub(host.Start());
  auto [reader, writer] = stub.EchoStreamBoth();
  writer.Write(Saying("x"));
  EXPECT_TRUE(reader.Read());
  EXPECT_TRUE(Eventually([] {
    int patient = 0;
    for (int fd = 0; fd != 256; ++fd) {
      int probes = 0;
      int timeout = -1;
      socklen_t size = sizeof(int);
      getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &probes, &size);
      getsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, &size);
      patient += probes != 0 && timeout == 0;
    }
    return patient == 2;
  }));
}

}  // namespace
}  // namespace flare::test
