// Calls that share a connection to a server fail and wait alone.
#include <atomic>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/fiber/this_fiber.h"
#include "tests/rpc/http2_peer.h"
#include "tests/rpc/pressure.h"

namespace flare::test::h2 {
namespace {

using std::chrono::milliseconds;

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kPieceBytes = 100'000;

std::string Echo(uint32_t stream, const std::string& body) {
  return Call(stream, "Echo") + Frame(kData, kEndStream, stream, Record(body));
}

std::string OpenWindows() {
  return Settings(kInitialWindow, 64 * kMiB) + Frame(kWindow, 0, 0, BigEndian(64 * kMiB, 4));
}

// How many of the next `calls` to end have each gRPC status.
std::map<std::string, int> CountStatuses(Http2Peer& peer, int calls) {
  std::map<std::string, int> counts;
  while (calls-- != 0) ++counts[peer.Await(kHeaders, kEndStream).fields["grpc-status"]];
  return counts;
}

class SharedConnection : public ::testing::Test {
 protected:
  // Bytes in transit have 1 MiB more than a message. Echo answers with as many MiB as it is told.
  StreamServer& Start(size_t max_message_bytes) {
    options_.maximum_packet_size = max_message_bytes;
    options_.max_buffered_bytes = 1;
    options_.shed_after = {};
    host_.emplace(options_);
    host_->service.unary = [this](const Request& request, Response* response, auto*) {
      ++echoes_;
      if (request.body().size() == 1) response->mutable_body()->resize(request.body()[0] * kMiB);
    };
    host_->service.upload = [this](Reader& reader, auto*, auto*) {
      room_.Wait();
      while (reader.Read()) this_fiber::SleepFor(milliseconds(10));  // It holds the message.
    };
    host_->Start();
    return *host_;
  }

  // Each stream has one message, and they take turns as grpc-go's do.
  Http2Peer UploadInTurns(uint32_t streams) {
    const std::string record = Record(std::string(900'000, 'x'));
    Http2Peer peer = Http2Peer::Client(Start(kMiB).address);
    for (uint32_t id = 1; id < 2 * streams; id += 2) peer.Send(Call(id, "EchoStreamRequest"));
    for (size_t at = 0; at < record.size(); at += kPieceBytes) {
      const uint8_t end = at + kPieceBytes < record.size() ? 0 : kEndStream;
      for (uint32_t id = 1; id < 2 * streams; id += 2) {
        peer.Send(Frame(kData, end, id, record.substr(at, kPieceBytes)));
      }
    }
    EXPECT_TRUE(peer.Ping());
    room_.Open();
    return peer;
  }

  // Fills the budget from connections that each hold too little to be slowed.
  std::vector<Http2Peer> HalfSend(size_t bytes) {
    constexpr size_t kEach = 60'000;
    const std::string half = Record(std::string(2 * kEach, 'x')).substr(0, kEach);
    std::vector<Http2Peer> peers;
    while (peers.size() * kEach < bytes) {
      Http2Peer& peer = peers.emplace_back(Http2Peer::Client(host_->address));
      peer.Send(Call(1, "Echo") + Frame(kData, 0, 1, half));
      EXPECT_TRUE(peer.Ping());
    }
    return peers;
  }

  Runtime runtime_{WithWorkers(2)};
  Server::Options options_;
  WaitingRoom room_;
  std::atomic<int> echoes_{0};
  std::optional<StreamServer> host_;
};

TEST_F(SharedConnection, StreamsWhoseHalfSentMessagesExceedTheBudgetAllArrive) {
  Http2Peer peer = UploadInTurns(4);
  EXPECT_EQ(CountStatuses(peer, 4)["0"], 4);
}

TEST_F(SharedConnection, StreamsBeyondTheOverdraftFailAlone) {
  Http2Peer peer = UploadInTurns(14);
  auto statuses = CountStatuses(peer, 14);
  EXPECT_GE(statuses["0"], 6);
  EXPECT_GE(statuses["8"], 4);
  EXPECT_EQ(statuses["0"] + statuses["8"], 14);
}

TEST_F(SharedConnection, OnlyTheOldestUploadGoesOnWhenOtherConnectionsHaveTakenTheOverdraft) {
  Http2Peer peer = Http2Peer::Client(Start(kMiB).address);
  const std::vector<Http2Peer> others = HalfSend(3 * kMiB);
  const std::string record = Record(std::string(kPieceBytes, 'x'));
  for (const uint32_t id : {1, 3, 5}) {
    peer.Send(Call(id, "Echo") + Frame(kData, 0, id, record.substr(0, kPieceBytes)));
    if (id == 1) continue;
    const Http2Peer::Received reset = peer.Await(kReset);
    ASSERT_EQ(reset.stream, id);
    EXPECT_EQ(reset.body, BigEndian(kRefusedStream, 4));
  }
  peer.Send(Frame(kData, kEndStream, 1, record.substr(kPieceBytes)));
  EXPECT_EQ(CountStatuses(peer, 1)["0"], 1);
}

TEST_F(SharedConnection, OneUploadOfEitherKindGoesOnHoweverMuchOtherConnectionsHold) {
  Http2Peer peer = Http2Peer::Client(Start(kMiB).address);
  room_.Open();
  const std::vector<Http2Peer> others = HalfSend(8 * kMiB);
  const std::string record = Record(std::string(kPieceBytes, 'x'));
  const auto begin = [&](uint32_t id, const char* method) {
    peer.Send(Call(id, method) + Frame(kData, 0, id, record.substr(0, kPieceBytes)));
    EXPECT_TRUE(peer.Ping());
  };
  const auto end = [&](uint32_t id) {
    peer.Send(Frame(kData, kEndStream, id, record.substr(kPieceBytes)));
  };
  begin(1, "Echo");
  end(1);
  ASSERT_EQ(CountStatuses(peer, 1)["0"], 1);

  begin(3, "EchoStreamRequest");
  peer.Send(Call(5, "EchoStreamRequest") + Frame(kData, 0, 5, record.substr(0, kPieceBytes)));
  Http2Peer::Received failure = peer.Await(kHeaders, kEndStream);
  EXPECT_EQ(failure.stream, 5);
  EXPECT_EQ(failure.fields["grpc-status"], "8");
  end(3);
  EXPECT_EQ(CountStatuses(peer, 1)["0"], 1);
}

TEST_F(SharedConnection, RequestsThatHaveOnlyAHeadCountToo) {
  Http2Peer peer = Http2Peer::Client(Start(kMiB).address);
  const std::vector<Http2Peer> others = HalfSend(8 * kMiB);
  for (uint32_t id = 1; id < 400; id += 2) peer.Send(Call(id, "Echo"));
  EXPECT_EQ(peer.Await(kReset).body, BigEndian(kRefusedStream, 4));
}

TEST_F(SharedConnection, UnreadMessagesOverdrawTheBudgetOnlySoFarAndThenFailAlone) {
  const std::string record = Record(std::string(900'000, 'x'));
  Http2Peer peer = Http2Peer::Client(Start(kMiB).address);
  for (uint32_t id = 1; id < 28; id += 2) {
    peer.Send(Call(id, "EchoStreamRequest"));
    for (size_t at = 0; at < record.size(); at += kPieceBytes) {
      peer.Send(Frame(kData, 0, id, record.substr(at, kPieceBytes)));
    }
    peer.Send(Frame(kData, kEndStream, id));
    EXPECT_TRUE(peer.Ping());
  }
  room_.Open();
  auto statuses = CountStatuses(peer, 14);
  EXPECT_GE(statuses["0"], 6);
  EXPECT_GE(statuses["8"], 4);
  EXPECT_EQ(statuses["0"] + statuses["8"], 14);
}

TEST_F(SharedConnection, CallsWaitToStartWhileRepliesThatFillTheBudgetWaitForWindow) {
  Http2Peer peer = Http2Peer::Client(Start(kMiB).address, /*window_bytes=*/0);
  peer.Send(Echo(1, {5}));
  ASSERT_EQ(peer.Await(kHeaders).stream, 1);
  ASSERT_TRUE(peer.Ping());
  peer.Send(Echo(3, ""));
  ASSERT_TRUE(peer.Ping());
  Http2Peer other = Http2Peer::Client(host_->address);
  other.Send(Echo(1, ""));
  EXPECT_EQ(CountStatuses(other, 1)["0"], 1);
  EXPECT_EQ(echoes_, 2);
  peer.Send(OpenWindows());
  EXPECT_EQ(CountStatuses(peer, 2)["0"], 2);
}

TEST_F(SharedConnection, APeerWhoseWindowUpdatesAreNotReadIsNotTakenForStalled) {
  options_.idle_timeout = milliseconds(500);  // It shortens the time for progress too.
  const Endpoint address = Start(16 * kMiB).address;
  const std::string frame = RawCall(1, "flare.testing.EchoService.Echo",
                                    Saying(std::string(15 * kMiB, 'x')).SerializeAsString());
  std::string_view rest = frame;
  RawPeer slow = RawPeer::ConnectTo(address);
  const auto send_slowly_until = [&](size_t left) {
    constexpr size_t kBytes = size_t{32} * 1024;
    for (; rest.size() > left; rest.remove_prefix(std::min(kBytes, rest.size()))) {
      slow.Send(rest.substr(0, kBytes));
      if (rest.size() < 2 * kMiB) std::this_thread::sleep_for(milliseconds(30));  // Its pace.
    }
  };
  send_slowly_until(2 * kMiB - 4 * kPieceBytes);

  // Its upload comes behind the slow one, and its reply fills the budget.
  Http2Peer peer = Http2Peer::Client(address, /*window_bytes=*/0);
  const std::string record = Record(std::string(kPieceBytes, 'x'));
  peer.Send(Call(1, "Echo") + Frame(kData, 0, 1, record) + Echo(3, {9}));
  ASSERT_EQ(peer.Await(kHeaders).stream, 3);
  peer.Send(OpenWindows() + Frame(kData, kEndStream, 1));
  send_slowly_until(0);
  auto statuses = CountStatuses(peer, 2);
  EXPECT_GE(statuses["0"], 1);  // The upload may have found no room beside the slow one.
  EXPECT_EQ(statuses[""], 0);
}

TEST_F(SharedConnection, AMultiplexedBodyOverTheLimitFailsOnlyItsCall) {
  const auto post = [](int number, const std::string& body) {
    return "POST /rpc/flare.testing.EchoService.Echo HTTP/1.1\r\nRpc-SeqNo: " +
           std::to_string(number) + "\r\nContent-Type: application/x-protobuf\r\nContent-Length: " +
           std::to_string(body.size()) + "\r\n\r\n" + body;
  };
  HttpPeer peer(RawPeer::ConnectTo(Start(1000).address));
  const std::string large = post(1, std::string(kPieceBytes, 'x'));
  EXPECT_EQ(peer.Send(large.substr(0, 500)).Read().status(), 413);
  EXPECT_EQ(peer.Send(large.substr(500) + post(2, "")).Read().status(), 200);
}

class SharedChannel : public ::testing::TestWithParam<const char*> {
 protected:
  static Status Ask(Stub stub, const std::string& body) {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    const auto reply = stub.Echo(Saying(body), &controller);
    return reply ? Status() : reply.error();
  }
  static std::vector<Fiber> Launch(int calls, const Stub& stub, const std::string& body) {
    std::vector<Fiber> fibers;
    fibers.reserve(calls);
    while (calls-- != 0) {
      fibers.emplace_back([=] { EXPECT_EQ(Ask(stub, body).ToString(), Status().ToString()); });
    }
    return fibers;
  }

  Runtime runtime_{WithWorkers(2)};
  WaitingRoom room_;
};
INSTANTIATE_TEST_SUITE_P(, SharedChannel,
                         ::testing::Values("flare", "baidu-std", "http+pb", "grpc"));

TEST_P(SharedChannel, ResponseMetadataThatDoesNotFitFailsOnlyItsCall) {
  StreamServer host;
  host.service.unary = [&](const Request& request, auto*, RpcServerController* controller) {
    if (request.body() == "wait") room_.Wait();
    controller->SetResponseMetadata("head", request.body());
  };
  const Stub stub(host.Start(GetParam()));
  EXPECT_TRUE(Ask(stub, "").ok());  // Over HTTP/1, calls share a connection from here on.
  std::vector<Fiber> neighbour = Launch(1, stub, "wait");
  EXPECT_TRUE(room_.AwaitArrivals(1));
  EXPECT_FALSE(Ask(stub, std::string(70'000, 'x')).ok());
  room_.Open();
  neighbour[0].join();
}

TEST_P(SharedChannel, RequestsOverTheLimitFailAloneAmongOthers) {
  Server::Options options;
  options.maximum_packet_size = 1000;
  StreamServer host(options);
  const Stub stub(host.Start(GetParam()));
  EXPECT_TRUE(Ask(stub, "").ok());
  for (int round = 0; round != 20; ++round) {
    Fiber large(
        [&] { EXPECT_TRUE(Has(Ask(stub, std::string(kPieceBytes, 'x')).message(), "1000")); });
    for (Fiber& fiber : Launch(10, stub, "small")) fiber.join();
    large.join();
  }
}

TEST_P(SharedChannel, AReplyOverTheLimitFailsAlone) {
  StreamServer host;
  host.service.unary = [&](const Request& request, Response* response, auto*) {
    if (request.body() == "wait") room_.Wait();
    if (request.body() == "large") response->mutable_body()->resize(kMiB);
  };
  RpcChannel::Options options;
  options.max_reply_bytes = kPieceBytes;
  RpcChannel channel;
  ASSERT_TRUE(channel.Open(host.Start(GetParam()), options));
  const Stub stub(&channel);
  EXPECT_TRUE(Ask(stub, "").ok());
  std::vector<Fiber> neighbour = Launch(1, stub, "wait");
  EXPECT_TRUE(room_.AwaitArrivals(1));
  EXPECT_EQ(Ask(stub, "large").code(), rpc::STATUS_RESOURCE_EXHAUSTED);
  room_.Open();
  neighbour[0].join();
}

TEST_P(SharedChannel, HungCallsDelayNoOtherMethod) {
  constexpr int kHung = 3000;
  Server::Options options;
  options.shed_after = {};
  StreamServer host(options);
  host.service.unary = [&](const Request& request, auto*, auto*) {
    if (!request.body().empty()) room_.Wait();
  };
  Stub stub(host.Start(GetParam()));
  EXPECT_TRUE(Ask(stub, "").ok());
  std::vector<Fiber> hung = Launch(kHung, stub, "wait");
  EXPECT_TRUE(room_.AwaitArrivals(kHung));
  EXPECT_TRUE(Ask(stub, "").ok());
  room_.Open();
  for (Fiber& fiber : hung) fiber.join();
}

}  // namespace
}  // namespace flare::test::h2
