// Services that are written in protobuf's editions.

#include <google/protobuf/util/message_differencer.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "edition_2024.flare.pb.h"
#include "editions.flare.pb.h"
#include "flare/init.h"
#include "flare/rpc/http_client.h"
#include "flare/rpc/server.h"

namespace {

using plugin_test::editions::Features;
using plugin_test::latest::Word;

class Mirror : public plugin_test::editions::SyncMirror {
  void Reflect(const Features& in, Features* out, flare::RpcServerController*) override {
    *out = in;
  }
};

class Repeater : public plugin_test::latest::SyncRepeater {
  void Repeat(const Word& in, Word* out, flare::RpcServerController*) override { *out = in; }
};

class Editions : public testing::Test {
 protected:
  void SetUp() override {
    server_.AddService(std::make_unique<Mirror>());
    server_.AddService(std::make_unique<Repeater>());
    address_ = server_.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0)).ToString();
    ASSERT_TRUE(server_.Start());
  }

  // The body of a success, or else the status.
  static std::string Outcome(const flare::Expected<flare::HttpResponse, flare::Status>& response) {
    if (!response) return response.error().ToString();
    const int status = static_cast<int>(response->status());
    return status == 200 ? std::string(response->body()) : std::to_string(status);
  }
  std::string Get(const std::string& query) { return Outcome(http_.Get(Url() + "?" + query)); }
  std::string Post(const std::string& json) {
    return Outcome(http_.Post(Url(), "application/json", json));
  }
  std::string Url() const { return "http://" + address_ + "/reflect"; }

  flare::Runtime runtime_;
  flare::Server server_;
  flare::HttpClient http_;
  std::string address_;
};

TEST_F(Editions, EveryFeatureSurvivesEveryProtocol) {
  Features sent;
  sent.set_present(0);
  sent.set_needed(1);
  sent.set_open(static_cast<plugin_test::editions::Open>(7));
  sent.set_closed(plugin_test::editions::CLOSED_ONE);
  sent.mutable_delimited()->set_size(2);
  sent.add_expanded(3);
  sent.set_unchecked("\xFF");
  sent.set_view("view");
  sent.set_cord(std::string(100'000, 'c'));
  Word word;
  word.set_text("again");
  for (const std::string scheme : {"flare://", "http+pb://", "grpc://"}) {
    const auto received = plugin_test::editions::Mirror_SyncStub(scheme + address_).Reflect(sent);
    ASSERT_TRUE(received) << scheme << received.error().ToString();
    EXPECT_TRUE(google::protobuf::util::MessageDifferencer::Equals(*received, sent)) << scheme;
    const auto repeated = plugin_test::latest::Repeater_SyncStub(scheme + address_).Repeat(word);
    ASSERT_TRUE(repeated) << scheme << repeated.error().ToString();
    EXPECT_EQ(repeated->text(), "again");
  }
}

TEST_F(Editions, JsonFollowsTheFeaturesOfEachField) {
  EXPECT_EQ(Post(R"({"present":0,"implicit":0,"needed":1})"), R"({"present":0,"needed":1})");
  EXPECT_EQ(Post(R"({"present":0})"), "400");
  for (const std::string json :
       {R"({"needed":1,"delimited":{"size":2}})", R"({"needed":1,"open":7})",
        R"({"needed":1,"expanded":[1,2],"view":"v","cord":"QQ=="})"}) {
    EXPECT_EQ(Post(json), json);
  }
}

TEST_F(Editions, AQueryFollowsTheFeaturesOfEachField) {
  EXPECT_EQ(Get("needed=1&open=7&delimited.size=2&view=v&cord=QQ%3D%3D"),
            R"({"needed":1,"open":7,"delimited":{"size":2},"view":"v","cord":"QQ=="})");
  EXPECT_EQ(Get("needed=1&closed=7"), "400");
  EXPECT_EQ(Get("present=1"), "400");
}

}  // namespace
