// baidu-std://. The test's own frames are built with protobuf, from the published field numbers.
#include <arpa/inet.h>
#include <google/protobuf/unknown_field_set.h>

#include <atomic>
#include <map>

#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "tests/rpc/fixture.h"

namespace flare::test {
namespace {

using google::protobuf::UnknownFieldSet;
using Fields = std::map<int, std::string>;  // Numbers are in decimal.

std::string Encode(const std::map<int, uint64_t>& numbers, const Fields& strings = {}) {
  UnknownFieldSet set;
  for (const auto& [field, value] : strings) set.AddLengthDelimited(field, value);
  for (const auto& [field, value] : numbers) set.AddVarint(field, value);
  std::string bytes;
  (void)set.SerializeToString(&bytes);
  return bytes;
}

Fields Decode(const std::string& bytes) {
  UnknownFieldSet set;
  EXPECT_TRUE(set.ParseFromString(bytes));
  Fields fields;
  for (int i = 0; i < set.field_count(); ++i) {
    const auto& field = set.field(i);
    fields[field.number()] = field.type() == field.TYPE_VARINT
                                 ? std::to_string(field.varint())
                                 : std::string(field.length_delimited());
  }
  return fields;
}

std::string Frame(const std::string& meta, const std::string& body) {
  const uint32_t sizes[] = {htonl(meta.size() + body.size()), htonl(meta.size())};
  return "PRPC" + std::string(reinterpret_cast<const char*>(sizes), sizeof sizes) + meta + body;
}

// The meta's fields, and the body as field 0.
Fields Receive(RawPeer& peer) {
  EXPECT_EQ(peer.Read(4), "PRPC");
  uint32_t sizes[2] = {};
  peer.Read(sizeof sizes).copy(reinterpret_cast<char*>(sizes), sizeof sizes);
  Fields fields = Decode(peer.Read(ntohl(sizes[1])));
  fields[0] = peer.Read(ntohl(sizes[0]) - ntohl(sizes[1]));
  return fields;
}

std::string Meta(const std::string& service, const std::string& method, uint64_t attachment = 0) {
  return Encode({{4, 77}, {5, attachment}}, {{1, Encode({}, {{1, service}, {2, method}})}});
}

class Baidu : public testing::Test {
 protected:
  Runtime runtime_{WithWorkers(2)};
  ProbeServer probe_;
  const std::string note_ = NoteOf("x").SerializeAsString();
};

TEST_F(Baidu, TheServerAnswersWithOrWithoutThePackage) {
  probe_.Start();
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  for (const char* service : {"flare.test.Probe", "Probe"}) {
    const Fields expected{{0, note_ + "att"}, {2, Encode({{1, 0}})}, {4, "77"}, {5, "3"}};
    EXPECT_EQ(Receive(peer.Send(Frame(Meta(service, "First", 3), note_ + "att"))), expected);
  }
}

TEST_F(Baidu, FailuresHaveBrpcsCodes) {
  probe_.Start();
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  EXPECT_EQ(Decode(Receive(peer.Send(Frame(Meta("Probe", "Nope"), "")))[2])[1], "1002");
  EXPECT_EQ(Decode(Receive(peer.Send(Frame(Meta("Probe", "First"), "\x0a\x7f")))[2])[1], "1003");
  EXPECT_TRUE(peer.Send(Frame(Meta("Probe", "First", 9), "short")).Ends());
}

TEST_F(Baidu, TheClientReadsBrpcsReplies) {
  RawListener listener;
  const Probe_SyncStub stub("baidu-std://" + listener.address().ToString());
  std::optional<RawPeer> peer;
  for (const auto& [theirs, ours] :
       {std::pair{0, 0}, {2004, 11}, {1001, 9}, {11, 99}, {4242, 4242}}) {
    auto reply = fiber::Async(CallFirst, stub, "x");
    if (!peer) peer = listener.Accept();
    Fields request = Receive(*peer);
    EXPECT_EQ(Decode(request[1]), (Fields{{1, "flare.test.Probe"}, {2, "First"}, {8, "30000"}}));
    EXPECT_EQ(request[0], note_);
    peer->Send(Frame(Encode({{4, std::stoull(request[4])}}, {{2, Encode({{1, theirs}})}}), note_));
    const auto result = fiber::BlockingGet(std::move(reply));
    EXPECT_EQ(result ? 0 : result.error().code(), ours);
  }
}

TEST_F(Baidu, OnlyACallThatNeverRanGetsACodeThatBrpcRetries) {
  probe_.service.first = [](const Note& request, Note*, RpcServerController* controller) {
    controller->SetFailed(std::stoi(request.text()), "no");
  };
  probe_.Start();
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  for (const char* code : {"11", "14", "2003", "2004"}) {
    peer.Send(Frame(Meta("Probe", "First"), NoteOf(code).SerializeAsString()));
    EXPECT_EQ(Decode(Receive(peer)[2])[1], "2001") << code;
  }
}

TEST_F(Baidu, BrpcsRefusalsAreTriedElsewhere) {
  probe_.Start();
  for (const uint64_t code : {2003, 2004}) {
    RawListener listener;
    RpcChannel channel;
    RpcChannel::Options options;
    options.override_nslb = "list+rr";
    ASSERT_TRUE(
        channel.Open(probe_.Uri("baidu-std") + "," + listener.address().ToString(), options));
    std::atomic<bool> reached{false};
    auto calls = fiber::Async([&] {
      bool ok = true;
      while (ok && !reached) ok = CallFirst(Probe_SyncStub(&channel), "x").has_value();
      return ok;
    });
    RawPeer peer = listener.Accept();
    const uint64_t id = std::stoull(Receive(peer)[4]);
    reached = true;
    peer.Send(Frame(Encode({{4, id}}, {{2, Encode({{1, code}})}}), ""));
    EXPECT_TRUE(fiber::BlockingGet(std::move(calls))) << code;
  }
}

TEST_F(Baidu, UserFieldsAreMetadata) {
  probe_.service.first = [](const Note&, Note*, RpcServerController* controller) {
    controller->SetResponseMetadata("got",
                                    controller->GetRequestMetadata().TryGet("k").value_or(""));
  };
  probe_.Start();
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  peer.Send(
      Frame(Meta("Probe", "First") + Encode({}, {{9, Encode({}, {{1, "k"}, {2, "v"}})}}), ""));
  EXPECT_EQ(Decode(Receive(peer)[9]), (Fields{{1, "got"}, {2, "v"}}));
}

TEST_F(Baidu, TheServerReadsEachContentTypeAndNamesThatOfItsReply) {
  probe_.Start();
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  const auto ask = [&](uint64_t type, const std::string& body) {
    return Receive(peer.Send(Frame(Meta("Probe", "First") + Encode({{10, type}}), body)));
  };
  for (const uint64_t type : {1, 2}) {
    Fields reply = ask(type, R"({"text": "x"})");
    EXPECT_EQ(reply[0], R"({"text":"x"})");
    EXPECT_EQ(reply[10], "2");
  }
  Fields reply = ask(3, "text: 'x'");
  EXPECT_EQ(reply[0], "text: \"x\"\n");
  EXPECT_EQ(reply[10], "3");
  EXPECT_EQ(Decode(ask(4, "")[2])[2], "content_type 4 is unknown");
}

TEST_F(Baidu, OurOwnEndsKeepCodesAndCompress) {
  probe_.service.first = [](const Note& request, Note* response, RpcServerController* controller) {
    controller->SetCompressionAlgorithm(controller->GetPreferredCompressionAlgorithm());
    ProbeService::Echo(request, response, controller);
  };
  probe_.service.second = [](const Note&, Note*, RpcServerController* controller) {
    controller->SetFailed(1002, "an application's code that is also one of brpc's");
  };
  probe_.Start();
  Probe_SyncStub stub(probe_.Uri("baidu-std"));
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  controller.SetRequestAttachment(CreateBufferSlow("att"));
  const std::string text(100'000, 'z');
  for (const auto algorithm :
       {rpc::COMPRESSION_ALGORITHM_GZIP, rpc::COMPRESSION_ALGORITHM_SNAPPY}) {
    controller.SetCompressionAlgorithm(algorithm);
    EXPECT_TRUE(stub.First(NoteOf(text), &controller)->text() == text);
    EXPECT_EQ(FlattenSlow(controller.GetResponseAttachment()), "att");
  }
  EXPECT_EQ(stub.Second(Note(), &controller).error().code(), 1002);
  controller.SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_ZSTD);
  EXPECT_EQ(stub.First(Note(), &controller).error().code(), rpc::STATUS_NOT_SUPPORTED);
}

}  // namespace
}  // namespace flare::test
