// The worked examples of docs/reference/extending.md and docs/design/protocols.md.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <set>
#include <string>

#include "example/extending/line_protocol.h"
#include "example/extending/standby.h"
#include "flare/fiber/latch.h"
#include "flare/init.h"
#include "flare/rpc/server.h"
#include "greeter.flare.pb.h"
#include "tests/support/raw_peer.h"

namespace example {
namespace {

using flare::test::RawPeer;
namespace rpc = flare::rpc;

class Greeter : public hello::SyncGreeter {
 public:
  std::string word = "Hello";
  flare::fiber::Latch released{1};

 private:
  void Greet(const hello::Name& name, hello::Greeting* greeting,
             flare::RpcServerController* controller) override {
    if (name.text() == "nobody") return controller->SetFailed(1404, "two\nlines");
    if (name.text() == "latecomer") released.wait();
    greeting->set_text(word + ", " + name.text());
  }
};

struct GreeterServer {
  void Start() {
    server.AddService(&greeter);
    address = server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0));
    ASSERT_TRUE(server.Start());
  }

  Greeter greeter;
  flare::Server server;
  flare::Endpoint address;
};

// The greeting, or the error.
std::string Greet(hello::Greeter_SyncStub stub, const std::string& text) {
  hello::Name name;
  name.set_text(text);
  flare::RpcClientController controller;
  controller.SetTimeout(flare::test::kPatience);
  const auto greeting = stub.Greet(name, &controller);
  return greeting ? greeting->text() : greeting.error().ToString();
}

std::string ReadLine(RawPeer& peer) {
  std::string line;
  for (std::string byte; !(byte = peer.Read(1)).empty() && byte != "\n";) line += byte;
  return line;
}

class LineProtocol : public testing::Test {
 protected:
  static void SetUpTestSuite() { RegisterLineProtocol(); }
  void SetUp() override { served_.Start(); }

  hello::Greeter_SyncStub Stub(std::string_view scheme = "line") const {
    return hello::Greeter_SyncStub(fmt::format("{}://{}", scheme, served_.address.ToString()));
  }

  flare::Runtime runtime_{{.concurrency_hint = 2}};
  GreeterServer served_;
};

TEST_F(LineProtocol, SharesAPortWithTheBuiltInProtocols) {
  for (const char* scheme : {"line", "flare", "baidu-std", "grpc", "http+json"}) {
    EXPECT_EQ(Greet(Stub(scheme), "a\nb"), "Hello, a\nb") << scheme;
  }
}

TEST_F(LineProtocol, CannotBeRegisteredTwice) { EXPECT_FALSE(RegisterLineProtocol()); }

TEST_F(LineProtocol, AnswersEachLineWhenItIsReady) {
  RawPeer peer = RawPeer::ConnectTo(served_.address);
  peer.Send("@1 hello.Greeter.Greet {\"text\": \"latecomer\"}\n@7 hello.Gre");
  peer.Send("eter.Greet {\"text\": \"world\"}\r\n");
  EXPECT_EQ(ReadLine(peer), R"(@7 0 {"text":"Hello, world"})");
  served_.greeter.released.count_down();
  EXPECT_EQ(ReadLine(peer), R"(@1 0 {"text":"Hello, latecomer"})");
}

TEST_F(LineProtocol, FailsABadCallAloneAndClosesOnABadLine) {
  RawPeer peer = RawPeer::ConnectTo(served_.address);
  EXPECT_TRUE(ReadLine(peer.Send("@1 no.Such.Method {}\n")).starts_with("@1 10 "));
  EXPECT_TRUE(ReadLine(peer.Send("@2 hello.Greeter.Greet {\n")).starts_with("@2 5 "));
  EXPECT_TRUE(peer.Send("@three\n").Ends());
  EXPECT_TRUE(RawPeer::ConnectTo(served_.address).Send(std::string(70'000, '@')).Ends());
}

TEST_F(LineProtocol, CarriesAFailure) {
  EXPECT_EQ(Greet(Stub(), "nobody"), "error 1404: two lines");
}

TEST_F(LineProtocol, RefusesWhatItCannotCarry) {
  EXPECT_EQ(Greet(Stub(), std::string(70'000, 'x')), "error 4: the request exceeds 64 KiB");
  flare::RpcClientController controller;
  controller.SetRequestAttachment(flare::CreateBufferSlow("bytes"));
  EXPECT_EQ(Stub().Greet({}, &controller).error().code(), rpc::STATUS_NOT_SUPPORTED);
}

TEST_F(LineProtocol, FailsAReplyThatIsTooLong) {
  GreeterServer wordy;
  wordy.greeter.word.resize(70'000, 'o');
  wordy.Start();
  EXPECT_EQ(Greet(hello::Greeter_SyncStub("line://" + wordy.address.ToString()), "world"),
            "error 6: the reply exceeds 64 KiB");
}

TEST(StandbyBalancer, UsesTheOthersOnlyOnceThePrimaryHasStopped) {
  const flare::Runtime runtime({.concurrency_hint = 2});
  std::array<GreeterServer, 3> fleet;
  std::string uri = "flare://";
  for (size_t i = 0; i != fleet.size(); ++i) {
    fleet[i].greeter.word = std::to_string(i);
    fleet[i].Start();
    uri += (i == 0 ? "" : ",") + fleet[i].address.ToString();
  }
  static flare::Endpoint primary;  // A name stays registered, also when the test is repeated.
  primary = fleet[0].address;

  flare::RegisterLoadBalancer("standby", [] { return std::make_unique<Standby>(primary); });
  flare::RpcChannel channel;
  ASSERT_TRUE(channel.Open(uri, {.override_nslb = "list+standby"}));

  const auto answers = [&] {
    std::set<std::string> all;
    for (int i = 0; i != 20; ++i) all.insert(Greet(hello::Greeter_SyncStub(&channel), "hi"));
    return all;
  };
  EXPECT_EQ(answers(), std::set<std::string>({"0, hi"}));
  fleet[0].server.Stop();
  ASSERT_TRUE(fleet[0].server.Join());
  EXPECT_EQ(answers(), std::set<std::string>({"1, hi", "2, hi"}));
}

}  // namespace
}  // namespace example
