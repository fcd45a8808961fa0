#include "flare/rpc/internal/call/parsed_size.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/field_mask.pb.h>

#include <functional>
#include <string>

#include "flare/fiber/fiber.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "tests/rpc/pressure.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/rpc/tree.flare.pb.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using google::protobuf::Message;
using internal::Encoding;

constexpr size_t kMiB = size_t{1} << 20;

Tree TreeOf(int count, const std::function<void(Tree&, int)>& add) {
  Tree tree;
  for (int i = 0; i != count; ++i) add(tree, i);
  return tree;
}

Tree WithParts(int count) {
  return TreeOf(count, [](Tree& tree, int) { tree.add_parts(); });
}

// It takes about so much once parsed, and far less as bytes.
Tree Weighing(size_t bytes) { return WithParts(static_cast<int>(bytes / (sizeof(Tree) + 24))); }

TEST(ParsedSize, IsCloseToWhatProtobufTakesInEachEncoding) {
  const std::function<void(Tree&, int)> kinds[] = {
      [](Tree& tree, int) { tree.add_parts()->add_parts(); },
      [](Tree& tree, int) { tree.add_names(""); },
      [](Tree& tree, int) { tree.add_names(std::string(200, '{') + "\":"); },
      [](Tree& tree, int) { tree.add_numbers(1); },
      [](Tree& tree, int i) { (*tree.mutable_by_name())[std::to_string(i)].add_numbers(1); },
      [](Tree& tree, int) {
        tree.mutable_anything()->mutable_list_value()->add_values()->mutable_list_value();
      }};
  for (const auto& kind : kinds) {
    const Tree tree = TreeOf(1000, kind);
    const size_t actual = tree.SpaceUsedLong();
    for (const Encoding encoding : {Encoding::kBinary, Encoding::kJson, Encoding::kText}) {
      SCOPED_TRACE(std::to_string(&kind - kinds) + " in " + std::to_string(int(encoding)));
      internal::Payload payload;
      ASSERT_TRUE(payload.Encode(tree, encoding).ok());
      NoncontiguousBuffer bytes;
      payload.AppendTo(&bytes);
      const size_t estimate = internal::EstimateParsedSize(bytes, encoding, tree, SIZE_MAX);
      EXPECT_GT(estimate, actual / 2);
      EXPECT_LT(estimate, actual * 3);
    }
  }
}

TEST(ParsedSize, CountsUnknownFieldsAndFieldsWhoseNamesAreEscaped) {
  std::string unknown;
  std::string json = R"({"\u0070arts":[{})";
  for (int i = 0; i != 1000; ++i) {
    unknown.append("\x7A\x00", 2);
    json += ",{}";
  }
  const auto estimate = [](const std::string& bytes, Encoding encoding) {
    return internal::EstimateParsedSize(CreateBufferSlow(bytes), encoding, Tree(), SIZE_MAX);
  };
  EXPECT_GT(estimate(unknown, Encoding::kBinary), 1000 * sizeof(std::string));
  EXPECT_GT(estimate(json + "]}", Encoding::kJson), 1000 * sizeof(Tree));
}

TEST(ParsedSize, IsNotMisledByTheJsonOfWellKnownTypes) {
  const auto check = [](Message&& message, std::string json, const char* item, const char* end) {
    for (int i = 0; i != 1000; ++i) json += item;
    json += end;
    ASSERT_TRUE(internal::ParseJson(json, &message).ok()) << end;
    EXPECT_GT(
        internal::EstimateParsedSize(CreateBufferSlow(json), Encoding::kJson, message, SIZE_MAX),
        message.SpaceUsedLong() / 2)
        << end;
  };
  check(Tree(), R"({"anything":{"numberValue":[)", "1,", "1]}}");
  check(Tree(), R"({"anything":{"boolValue":[)", "[],", "[]]}}");
  check(google::protobuf::FieldMask(), "\"", "a,", "a\"");
  check(google::protobuf::FieldMask(), "\"", "a\\u002c", "b\"");
}

class ForestService : public SyncForest {
 public:
  std::function<void(const Tree&, Tree*)> plant = [](const Tree&, Tree*) {};

 private:
  void Plant(const Tree& request, Tree* response, RpcServerController*) override {
    plant(request, response);
  }
  void PlantMany(StreamReader<Tree> reader, StreamWriter<Tree> writer,
                 RpcServerController*) override {
    while (const auto tree = reader.Read()) {
      Tree response;
      plant(*tree, &response);
      writer.Write(response);
    }
  }
};

// Its requests may take 4 MiB in all.
class Swelling : public ::testing::Test {
 protected:
  Swelling() : server_({.maximum_packet_size = kMiB, .max_buffered_bytes = 8 * kMiB}) {
    server_.AddService(&service_);
    address_ = server_.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_TRUE(server_.Start());
  }

  std::string Uri(const std::string& scheme) const { return scheme + "://" + address_.ToString(); }

  static Status Plant(Forest_SyncStub stub, const Tree& tree) {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    const auto reply = stub.Plant(tree, &controller);
    return reply ? Status() : reply.error();
  }
  Status Plant(const std::string& scheme, const Tree& tree) const {
    return Plant(Forest_SyncStub(Uri(scheme)), tree);
  }

  Runtime runtime_{WithWorkers(2)};
  Event arrived_;
  Event done_;
  ForestService service_;
  Server server_;
  Endpoint address_;
};

TEST_F(Swelling, ARequestThatCouldNeverFitFailsAlone) {
  for (const char* scheme :
       {"flare", "baidu-std", "grpc", "http+pb", "http+json", "http+pb-text"}) {
    const Status refusal = Plant(scheme, Weighing(5 * kMiB));
    EXPECT_TRUE(Has(refusal.message(), "once parsed")) << scheme << ": " << refusal.ToString();
    EXPECT_EQ(refusal.code(), rpc::STATUS_RESOURCE_EXHAUSTED) << scheme;
    EXPECT_TRUE(Plant(scheme, Weighing(kMiB)).ok()) << scheme;
  }
}

TEST_F(Swelling, AHealthCheckWhichNoBudgetCountsMustBeSmall) {
  const auto send = [&](const std::string& start, const std::string& body,
                        const std::string& fields = "") {
    return Fetch(address_, start + " HTTP/1.1\r\nHost: x\r\n" + fields +
                               "Content-Type: application/x-protobuf\r\nContent-Length: " +
                               std::to_string(body.size()) + "\r\n\r\n" + body)
        .status();
  };
  EXPECT_EQ(send("POST /rpc/grpc.health.v1.Health.Check", WithParts(10000).SerializeAsString()),
            413);
  const std::string large(kMiB / 2, 'x');
  EXPECT_EQ(send("GET /healthz", large), 413);
  const auto gzipped = internal::Compress(rpc::COMPRESSION_ALGORITHM_GZIP, CreateBufferSlow(large));
  EXPECT_EQ(send("GET /healthz", FlattenSlow(gzipped), "Content-Encoding: gzip\r\n"), 413);
}

TEST_F(Swelling, ARequestCountsUntilItsCallEnds) {
  service_.plant = [&](const Tree& tree, Tree*) {
    if (tree.blob().empty()) return;
    arrived_.Happen();
    EXPECT_TRUE(done_.Await());
  };
  Tree held = Weighing(3 * kMiB);
  held.set_blob("hold");
  Fiber holder([&] { EXPECT_TRUE(Plant("flare", held).ok()); });
  EXPECT_TRUE(arrived_.Await());
  EXPECT_EQ(Plant("grpc", Weighing(2 * kMiB)).code(), rpc::STATUS_OVERLOADED);
  EXPECT_TRUE(Plant("grpc", WithParts(10)).ok());
  done_.Happen();
  holder.join();
  EXPECT_TRUE(Plant("grpc", Weighing(3 * kMiB)).ok());
}

TEST_F(Swelling, SmallerRequestsCountOnceThereAreEnoughOfThemToMatter) {
  constexpr int kCalls = 1200;
  WaitingRoom room;
  service_.plant = [&](auto&&...) { room.Wait(); };
  // Their bytes fit. Once parsed they take eight times as much.
  const std::string request =
      TreeOf(2000, [](Tree& tree, int) { tree.add_numbers(1); }).SerializeAsString();
  RawPeer peer = RawPeer::ConnectTo(address_);
  for (int id = 1; id <= kCalls; ++id) peer.Send(RawCall(id, "flare.test.Forest.Plant", request));
  EXPECT_TRUE(IsRefusal(ReadMeta(peer), rpc::STATUS_OVERLOADED, "max_buffered_bytes"));
  room.Open();
  server_.Stop();
  server_.Join();
}

TEST_F(Swelling, AStreamPaysForOneMessageAtATime) {
  for (const char* scheme : {"flare", "grpc"}) {
    auto [reader, writer] = Forest_SyncStub(Uri(scheme)).PlantMany();
    for (int i = 0; i != 3; ++i) {
      writer.Write(Weighing(3 * kMiB));
      ASSERT_TRUE(reader.Read()) << reader.status().ToString();
    }
    writer.Write(Weighing(5 * kMiB));
    EXPECT_FALSE(reader.Read());
    EXPECT_EQ(reader.status().code(), rpc::STATUS_RESOURCE_EXHAUSTED);
  }
}

TEST_F(Swelling, AReplyIsBoundedToo) {
  service_.plant = [](const Tree&, Tree* response) { *response = Weighing(2 * kMiB); };
  RpcChannel::Options options;
  options.max_reply_bytes = kMiB / 16;
  RpcChannel channel;
  ASSERT_TRUE(channel.Open(Uri("flare"), options));
  EXPECT_TRUE(Has(Plant(Forest_SyncStub(&channel), Tree()).message(), "once parsed"));
  auto [reader, writer] = Forest_SyncStub(&channel).PlantMany();
  writer.Write(Tree());
  EXPECT_FALSE(reader.Read());
  EXPECT_TRUE(Has(reader.status().message(), "once parsed"));
  EXPECT_TRUE(Plant("flare", Tree()).ok());
}

Tree Packing(int levels) {
  return TreeOf(levels, [](Tree& tree, int) { (void)tree.mutable_packed()->PackFrom(Tree(tree)); });
}

TEST(AnyInJson, NestsOnlySoDeep) {
  std::string json;
  ASSERT_TRUE(internal::PrintJson(Packing(32), &json).ok());
  Tree again;
  ASSERT_TRUE(internal::ParseJson(json, &again).ok());
  EXPECT_EQ(again.SerializeAsString(), Packing(32).SerializeAsString());
  EXPECT_TRUE(Has(internal::PrintJson(Packing(33), &json).message(), "deeper than 32"));
}

TEST(AnyInJson, IsPrintedAsItIsOrNotAtAll) {
  std::string json;
  Tree tree;
  (void)tree.mutable_packed()->PackFrom(google::protobuf::DescriptorProto());
  tree.mutable_packed()->set_value(
      "\x0A\x03"
      "a\xFFz");
  EXPECT_TRUE(Has(internal::PrintJson(tree, &json).message(), "does not hold UTF-8"));
  tree.mutable_packed()->set_value(
      "\x0A\x05"
      "cut");
  EXPECT_TRUE(Has(internal::PrintJson(tree, &json).message(), "holds no valid"));
  tree.mutable_packed()->set_type_url("type.googleapis.com/no.Such");
  EXPECT_TRUE(Has(internal::PrintJson(tree, &json).message(), "unknown type no.Such"));
}

}  // namespace
}  // namespace flare::test
