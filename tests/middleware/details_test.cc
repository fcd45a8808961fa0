// The details of a failure.
#include <google/protobuf/duration.pb.h>
#include <google/protobuf/field_mask.pb.h>
#include <google/protobuf/wrappers.pb.h>
#include <gtest/gtest.h>

#include <string>

#include "flare/base/internal/base64.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "tests/middleware/fixture.h"
#include "tests/support/nginx.h"

namespace flare::test {
namespace {

using google::protobuf::BytesValue;

BytesValue Holding(const std::string& bytes) {
  BytesValue value;
  value.set_value(bytes);
  return value;
}

std::string HeldBy(const Status& status) {
  return status.GetDetail<BytesValue>().value_or(Holding("no such detail")).value();
}

// With their type's URL and the framing, these are exactly at the limits.
const std::string kLargest(16384 - 58, '\xFF');
const std::string kLargestInAField(2048 - 58, '\xFF');

TEST(StatusDetails, AreFoundByTypeAndBelongToEachCopy) {
  Status first(1400);
  first.AddDetail(Status::Detail{"example.com/google.protobuf.BytesValue", "\xFF"});  // Not valid.
  first.AddDetail(Holding("a")).AddDetail(Holding("b"));
  Status second = first;
  second.AddDetail(Saying("c"));
  EXPECT_EQ(HeldBy(second), "a");
  EXPECT_EQ(second.GetDetail<Request>().value_or(Request()).body(), "c");
  EXPECT_FALSE(first.GetDetail<Request>());
  EXPECT_TRUE(Status().AddDetail(Holding("a")).details().empty());
}

TEST(GoogleStatus, InJsonShowsWhatADetailHoldsIfItsTypeIsKnown) {
  google::protobuf::Duration delay;
  delay.set_seconds(2);
  Status status(rpc::STATUS_NOT_FOUND, "\"x\"\n");
  status.AddDetail(Saying("hi")).AddDetail(delay).AddDetail(Status::Detail{"a/b.Unknown", "\x08"});
  EXPECT_EQ(internal::GoogleStatusJson(status),
            R"({"code":5,"message":"\"x\"\n","details":[)"
            R"({"@type":"type.googleapis.com/flare.testing.EchoRequest","body":"hi"},)"
            R"({"@type":"type.googleapis.com/google.protobuf.Duration","value":"2s"},)"
            R"({"@type":"a/b.Unknown","value":"CA=="}]})");
  EXPECT_EQ(internal::GoogleStatusJson(Status(1400, "\xFF")),
            R"({"code":2,"message":"\\xff","details":[]})");
}

TEST(GoogleStatus, ThatIsMalformedLeavesTheFailureItsCode) {
  const std::string good = internal::EncodeDetails(Status(1).AddDetail(Holding("a")));
  const std::string cut = *internal::DecodeBase64(good) + "\x1A\x05";
  for (const std::string& bad : {std::string("!"), internal::EncodeBase64(cut)}) {
    Status failure(1400, "no");
    internal::DecodeDetails(bad, &failure);
    EXPECT_EQ(failure.ToString(), "error 1400: no (its error details are malformed)");
    EXPECT_TRUE(failure.details().empty());
  }
}

class Details : public OverAProtocol {
 protected:
  void FailWith(const Status& failure) {
    Serve([=](RpcServerController* controller) { controller->SetFailed(failure); });
    Start();
  }
  // For a stream, after its first message.
  bool TravelInAField(Kind kind) const {
    return protocol_ == "grpc" || (protocol_.starts_with("http") && kind == Kind::kUnary);
  }
};
INSTANTIATE_TEST_SUITE_P(, Details, kEveryProtocol);

TEST_P(Details, ArriveInOrderBeforeAndAfterMessages) {
  FailWith(Status(1400, "why").AddDetail(Holding(EveryByte())).AddDetail(Request()));
  for (const Kind kind : Kinds()) {
    for (const char* body : {"", "a message"}) {
      const Status failure = Call(kind, body);
      EXPECT_EQ(failure.ToString(), "error 1400: why");
      ASSERT_EQ(failure.details().size(), 2);
      EXPECT_EQ(HeldBy(failure), EveryByte());
      EXPECT_EQ(failure.details()[1].type_url, "type.googleapis.com/flare.testing.EchoRequest");
      EXPECT_EQ(HeldBy(controller_.GetStatus()), EveryByte());
      EXPECT_TRUE(controller_.GetResponseTrailers().empty());
    }
  }
}

TEST_P(Details, UpToTheLimitArriveBesideALongText) {
  Serve([this](RpcServerController* controller) { controller->SetFailed(failure_); });
  Start();
  for (const Kind kind : Kinds()) {
    const std::string& largest = TravelInAField(kind) ? kLargestInAField : kLargest;
    failure_ = Status(1400, std::string(100'000, '%')).AddDetail(Holding(largest));
    EXPECT_TRUE(HeldBy(Call(kind, "a")) == largest);
  }
}

TEST_P(Details, BeyondTheLimitAreLeftOutAndTheTextSaysSo) {
  FailWith(Status(1400, "why").AddDetail(Holding(kLargest + "x")).AddDetail(Holding("small")));
  for (const Kind kind : Kinds()) {
    const Status failure = Call(kind, "a");
    EXPECT_EQ(failure.ToString(),
              "error 1400: why (1 of 2 error details cut or left out: the limit is 16384 bytes)");
    EXPECT_EQ(HeldBy(failure), "small");
  }
}

// Like a BadRequest with 50 violations.
TEST_P(Details, ThatAreALongListArriveWholeOrElseWithItsFirstItems) {
  google::protobuf::FieldMask list;
  for (int i = 10; i != 60; ++i) list.add_paths(std::to_string(i) + std::string(96, 'x'));
  FailWith(Status(1400, "why").AddDetail(list).AddDetail(Holding("small")));
  for (const Kind kind : Kinds()) {
    const Status failure = Call(kind, "a");
    const auto got = failure.GetDetail<google::protobuf::FieldMask>();
    ASSERT_TRUE(got) << failure.message();
    ASSERT_EQ(got->paths_size(), TravelInAField(kind) ? 19 : 50);
    EXPECT_EQ(got->paths(18), list.paths(18));
    EXPECT_EQ(HeldBy(failure), "small");
    EXPECT_EQ(failure.message(),
              TravelInAField(kind)
                  ? "why (1 of 2 error details cut or left out: the limit is 2048 bytes)"
                  : "why");
  }
}

TEST_P(Details, SurviveARelay) {
  StreamServer backend;
  backend.service.unary = [](auto&, auto*, RpcServerController* controller) {
    controller->SetFailed(Status(rpc::STATUS_NOT_FOUND, "why").AddDetail(Holding("far")));
  };
  Serve([uri = backend.Start("grpc")](RpcServerController* controller) {
    RpcClientController onward;
    onward.SetTimeout(kPatience);
    controller->SetFailed(Stub(uri).Echo({}, &onward).error());
  });
  Start();
  const Status failure = Call(Kind::kUnary, "");
  EXPECT_EQ(failure.ToString(), "error 305: why");
  EXPECT_EQ(HeldBy(failure), "far");
}

using DetailsBehindNginx = OverAProtocol;
INSTANTIATE_TEST_SUITE_P(, DetailsBehindNginx, ::testing::Values("http+pb", "grpc"));

TEST_P(DetailsBehindNginx, FitItsDefaultBuffers) {
  failure_ = Status(1400, std::string(5000, '%')).AddDetail(Holding(kLargestInAField));
  failure_.AddDetail(Holding(kLargestInAField));
  Serve([this](RpcServerController* controller) { controller->SetFailed(failure_); });
  host_.Start();
  const Nginx nginx({.pass = protocol_ == "grpc" ? Nginx::Pass::kGrpc : Nginx::Pass::kProxy,
                     .servers = {host_.address}});
  ASSERT_TRUE(channel_.Open(nginx.Uri(GetParam())));
  for (const Kind kind : {Kind::kUnary, Kind::kDownload}) {
    for (const char* body : {"", "a message"}) {
      const Status failure = Call(kind, body);
      EXPECT_EQ(failure.code(), 1400) << failure.message();
      EXPECT_TRUE(HeldBy(failure) == kLargestInAField);
    }
  }
}

}  // namespace
}  // namespace flare::test
