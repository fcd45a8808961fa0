// flare://, with the test as the peer.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/unknown_field_set.h>

#include <map>
#include <random>

#include "echo.flare.pb.h"
#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "tests/rpc/fixture.h"

namespace flare::test {
namespace {

namespace echo = example::protobuf_echo;
using internal::FlareFrameReader;
using internal::FlareHead;
using internal::FlareMeta;

constexpr std::string_view kFirst = "flare.test.Probe.First";

// Captured between a client and a server of Tencent's flare.
struct Vector {
  const char* name;
  const char* body;
  const char* attachment;
  int status;
  const char* client_hex;
  const char* server_hex;
};

constexpr Vector kVectors[] = {
    {"echo", "hello", "", 0,
     "4350524633000000070000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e38010a0568656c6c6f",
     "435052460800000007000000000000000801320208003801120568656c6c6f"},
    {"empty_body", "", "", 0,
     "4350524633000000000000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e3801",
     "435052460800000000000000000000000801320208003801"},
    {"attachment", "hello", "att", 0,
     "4350524633000000070000000300000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e38010a0568656c6c6f617474",
     "435052460800000007000000030000000801320208003801120568656c6c6f617474"},
    {"failed", "fail", "", 12345,
     "4350524633000000060000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e38010a046661696c",
     "435052460f00000000000000000000000801320908b9601204626f6f6d3801"},
    {"unknown_method", "hello", "", 10,
     "4350524635000000070000000000000008012a2f12286578616d706c652e70726f746f6275665f6563686f2e52"
     "656c6179536572766963652e52656c617920d00f303e38010a0568656c6c6f",
     "435052464f000000000000000000000008013249080a12454d6574686f64205b6578616d706c652e70726f746f"
     "6275665f6563686f2e52656c6179536572766963652e52656c61795d206973206e6f7420696d706c656d656e74"
     "65642e3801"},
};

// The fields of a frame, by path, as protobuf itself reads them. Leaves out our extensions, and the
// list of acceptable compressions.
std::map<std::string, std::string> FieldsOf(const std::string& frame) {
  uint32_t sizes[4] = {};
  frame.copy(reinterpret_cast<char*>(sizes), sizeof sizes);
  std::map<std::string, std::string> fields{
      {"magic", frame.substr(0, 4)},
      {"message", frame.substr(sizeof sizes + sizes[1], sizes[2])},
      {"attachment", frame.substr(sizeof sizes + sizes[1] + sizes[2])}};
  const std::function<void(const std::string&, const std::string&)> add = [&](const auto& prefix,
                                                                              const auto& bytes) {
    google::protobuf::UnknownFieldSet set;
    EXPECT_TRUE(set.ParseFromString(bytes));
    for (int i = 0; i < set.field_count(); ++i) {
      const auto& field = set.field(i);
      const std::string path = prefix + std::to_string(field.number());
      if (field.number() >= 1000 || path == "5.6") continue;
      if (field.type() == field.TYPE_VARINT) {
        fields[path] = std::to_string(field.varint());
      } else if (prefix.empty()) {
        add(path + ".", std::string(field.length_delimited()));
      } else {
        fields[path] = field.length_delimited();
      }
    }
  };
  add("", frame.substr(sizeof sizes, sizes[1]));
  return fields;
}

class Echoer : public echo::SyncEchoService {
  void Echo(const echo::EchoRequest& request, echo::EchoResponse* response,
            RpcServerController* controller) override {
    if (request.body() == "fail") return controller->SetFailed(12345, "boom");
    response->set_body(request.body());
    controller->SetResponseAttachment(controller->GetRequestAttachment());
  }
};

class FlareWire : public testing::Test {
 protected:
  Runtime runtime_{WithWorkers(2)};
  ProbeServer probe_;
};

TEST_F(FlareWire, TheServerAnswersCapturedRequestsAsThePeerDoes) {
  probe_.server.AddService(std::make_unique<Echoer>());
  probe_.Start();
  for (const Vector& vector : kVectors) {
    RawPeer peer = RawPeer::ConnectTo(probe_.address);
    const std::string reply = ReadFrame(peer.Send(FromHex(vector.client_hex)));
    if (vector.status != rpc::STATUS_METHOD_NOT_FOUND) {
      EXPECT_EQ(reply, FromHex(vector.server_hex)) << vector.name;
      continue;
    }
    auto ours = FieldsOf(reply);
    auto theirs = FieldsOf(FromHex(vector.server_hex));
    EXPECT_NE(ours["6.2"].find("RelayService.Relay"), std::string::npos);
    ours["6.2"] = theirs["6.2"];  // The wording is our own.
    EXPECT_EQ(ours, theirs);
  }
}

TEST_F(FlareWire, TheClientSendsCapturedRequestsAndReadsCapturedReplies) {
  // The vector of an unknown method calls a service that has no generated code here.
  google::protobuf::DescriptorPool pool;
  google::protobuf::FileDescriptorProto file;
  echo::EchoRequest::descriptor()->file()->CopyTo(&file);
  auto* relay = file.add_service();
  *relay = file.service(0);
  relay->set_name("RelayService");
  relay->mutable_method(0)->set_name("Relay");
  const auto* services = pool.BuildFile(file);

  for (const Vector& vector : kVectors) {
    SCOPED_TRACE(vector.name);
    RawListener listener;
    RpcChannel channel;
    ASSERT_TRUE(channel.Open("flare://" + listener.address().ToString()));
    echo::EchoRequest request;
    echo::EchoResponse response;
    request.set_body(vector.body);
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    controller.SetRequestAttachment(CreateBufferSlow(vector.attachment));
    const auto* method =
        services->service(vector.status == rpc::STATUS_METHOD_NOT_FOUND)->method(0);
    Fiber caller([&] { channel.CallMethod(method, &controller, &request, &response, nullptr); });

    RawPeer peer = listener.Accept();
    auto expected = FieldsOf(FromHex(vector.client_hex));
    expected["5.4"] = std::to_string(std::chrono::milliseconds(kPatience).count());
    EXPECT_EQ(FieldsOf(ReadFrame(peer)), expected);
    peer.Send(FromHex(vector.server_hex));
    caller.join();
    EXPECT_EQ(controller.ErrorCode(), vector.status);
    EXPECT_EQ(controller.ErrorText(), FieldsOf(FromHex(vector.server_hex))["6.2"]);
    EXPECT_EQ(response.body(), vector.status == 0 ? vector.body : "");
    EXPECT_EQ(FlattenSlow(controller.GetResponseAttachment()), vector.attachment);
  }
}

TEST_F(FlareWire, ABadCallFailsAlone) {
  probe_.Start();
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  EXPECT_EQ(ReadReply(peer.Send(RawCall(1, "no.Such.Method", ""))).status, 10);
  EXPECT_EQ(ReadReply(peer.Send(RawCall(2, kFirst, "\x0a\x7f"))).status, 5);
  EXPECT_EQ(ReadReply(peer.Send(RawCall(3, "flare.test.Probe.Streams", ""))).status, 102);
  EXPECT_EQ(ReadReply(peer.Send(RawCall(4, kFirst, "\x0a\x01x"))).message, "\x0a\x01x");
}

TEST_F(FlareWire, ABrokenFrameClosesOnlyItsConnectionAndSparesEarlierCalls) {
  probe_.Start();
  RawPeer bystander = RawPeer::ConnectTo(probe_.address);
  const std::string broken[] = {
      std::string(16, 'x'),                             // No magic number.
      FromHex("43505246020000000000000000000000ffff"),  // A meta that does not parse.
      FromHex("43505246000000000100000400000000"),      // One byte over 64 MiB, announced.
      FromHex(kVectors[0].server_hex)};                 // A reply.
  for (const std::string& frame : broken) {
    RawPeer peer = RawPeer::ConnectTo(probe_.address);
    EXPECT_EQ(ReadReply(peer.Send(RawCall(7, kFirst, "") + frame)).id, 7);
    EXPECT_TRUE(peer.Ends());
    EXPECT_EQ(ReadReply(bystander.Send(RawCall(8, kFirst, ""))).id, 8);
  }
}

TEST_F(FlareWire, APeerThatHasFinishedSendingStillGetsItsReplies) {
  fiber::Latch finished(1);
  probe_.service.first = [&](auto&&...) { finished.wait(); };
  probe_.Start();
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  peer.Send(RawCall(1, kFirst, "")).CloseForWriting();
  finished.count_down();
  EXPECT_EQ(ReadReply(peer).id, 1);
  EXPECT_TRUE(peer.Ends());
}

TEST_F(FlareWire, ACallWhoseConnectionBreaksFailsAtOnce) {
  for (const bool garbage : {false, true}) {
    RawListener listener;
    auto reply =
        fiber::Async(CallFirst, Probe_SyncStub("flare://" + listener.address().ToString()), "");
    RawPeer peer = listener.Accept();
    ReadFrame(peer);
    garbage ? void(peer.Send(std::string(16, 'x'))) : peer.Reset();
    EXPECT_EQ(fiber::BlockingGet(std::move(reply)).error().code(), rpc::STATUS_IO_ERROR);
  }
}

TEST(FlareFrame, AnySplitOfAStreamGivesBackWhatWasEncoded) {
  std::mt19937_64 random(1);
  const auto any_text = [&](size_t most) {
    return std::string(random() % most, static_cast<char>(random()));
  };
  for (int round = 0; round < 200; ++round) {
    std::string stream;
    std::vector<std::string> frames(1 + random() % 5);
    for (std::string& frame : frames) {
      const std::string text = any_text(400);
      const std::string message = any_text(3000);
      const std::string attachment = any_text(50);
      FlareMeta meta;
      meta.id = random() >> (random() % 64);
      meta.kind = round % 2 ? FlareMeta::Kind::kRequest : FlareMeta::Kind::kResponse;
      meta.method = meta.description = text;
      meta.status = static_cast<int32_t>(random());
      meta.timeout_ms = random() % 5000;
      frame.append(FlareHead(meta, message.size(), attachment.size()).bytes());
      stream += frame.append(message).append(attachment);
    }
    NoncontiguousBuffer input;
    std::vector<std::string> again;
    for (size_t at = 0, piece = 0; at < stream.size(); at += piece) {
      piece = 1 + random() % (1 << (random() % 13));
      input.Append(CreateBufferSlow(stream.substr(at, piece)));
      for (FlareFrameReader reader(input, 1 << 20); reader.Next();) {
        const std::string text(round % 2 ? reader.meta().method : reader.meta().description);
        FlareMeta meta = reader.meta();
        meta.method = meta.description = text;
        NoncontiguousBuffer message;
        NoncontiguousBuffer attachment;
        reader.Take(&message, &attachment);
        again.emplace_back(FlareHead(meta, message.ByteSize(), attachment.ByteSize()).bytes());
        again.back() += FlattenSlow(message) + FlattenSlow(attachment);
      }
    }
    ASSERT_TRUE(again == frames) << "round " << round;
  }
}

}  // namespace
}  // namespace flare::test
