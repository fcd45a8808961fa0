// Metadata whose values are bytes.
#include "flare/rpc/metadata.h"

#include <gtest/gtest.h>

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/internal/base64.h"
#include "flare/http/request.h"
#include "flare/rpc/http_filter.h"
#include "tests/middleware/fixture.h"

namespace flare::test {
namespace {

using internal::DecodeBase64;
using internal::EncodeBase64;

Strings FieldsOf(const auto& metadata) {
  Strings fields;
  for (const auto& [name, value] : metadata) {
    fields.push_back(std::string(name).append("=").append(value));
  }
  return fields;
}

TEST(Base64, ReadsBothAlphabetsWithOrWithoutPaddingAndNothingElse) {
  EXPECT_EQ(EncodeBase64("f"), "Zg");
  EXPECT_EQ(EncodeBase64("fo"), "Zm8");
  EXPECT_EQ(EncodeBase64("\xFB\xFF\xFE"), "+//+");
  EXPECT_EQ(DecodeBase64("Zg=="), "f");
  EXPECT_EQ(DecodeBase64("Zm8="), "fo");
  EXPECT_EQ(DecodeBase64("-__-"), "\xFB\xFF\xFE");
  for (size_t size = 0; size <= 256; ++size) {
    const std::string bytes = EveryByte().substr(256 - size);
    EXPECT_EQ(DecodeBase64(EncodeBase64(bytes)), bytes);
  }
  for (const char* bad : {"Z", "Zg=", "Z===", "====", "Zg==Zg==", "Zg g", "Zm8\n", "\xC3\xA9"}) {
    EXPECT_FALSE(DecodeBase64(bad)) << bad;
  }
}

TEST(Metadata, KeepsBytesUnderBinaryNamesAndTextUnderOthers) {
  Metadata metadata;
  metadata.Set("a-bin", "old");
  metadata.Set("text", "x\ny");
  metadata.Set("b-BIN", " \r\n");
  metadata.Set("A-bin", *metadata.TryGet("b-bin"));
  const Metadata copy = metadata;
  metadata = {};
  EXPECT_EQ(FieldsOf(copy), (Strings{"text=x y", "b-BIN= \r\n", "A-bin= \r\n"}));
  EXPECT_EQ(FieldsOf(copy.http_fields()), (Strings{"text=x y", "b-BIN=IA0K", "A-bin=IA0K"}));
}

TEST(Metadata, PartsTheValuesThatAProxyHasJoinedWithinABound) {
  Metadata metadata;
  EXPECT_TRUE(metadata.AppendHttpField("a-bin", "Zg==, Zm8").ok());
  EXPECT_EQ(metadata.AppendHttpField("a-bin", "Zg,!").code(), EINVAL);
  EXPECT_EQ(metadata.AppendHttpField("a-bin", std::string(30'000, ',')).code(), EINVAL);
  EXPECT_EQ(metadata.TryGetMultiple("a-bin"), (std::vector<std::string_view>{"f", "fo"}));
}

using BinaryMetadata = OverAProtocol;
INSTANTIATE_TEST_SUITE_P(, BinaryMetadata, kEveryProtocol);

TEST_P(BinaryMetadata, TravelsBothWaysWithEveryKindOfCall) {
  Serve([](RpcServerController* controller) {
    const std::string bytes(controller->GetRequestMetadata().TryGet("key-bin").value_or("none"));
    controller->SetResponseMetadata("head-bin", bytes);
    controller->SetResponseTrailer("tail-bin", bytes + bytes);
    if (bytes.size() == 1) controller->SetFailed(1400);
  });
  Start();
  for (const Kind kind : Kinds()) {
    for (const std::string& bytes : {EveryByte(), std::string(1, '\0'), std::string()}) {
      controller_.SetRequestMetadata("key-bin", bytes);
      EXPECT_EQ(Call(kind, "").code(), bytes.size() == 1 ? 1400 : 0);
      EXPECT_EQ(controller_.GetResponseMetadata().TryGet("head-bin"), bytes);
      EXPECT_EQ(controller_.GetResponseTrailers().TryGet("tail-bin"), bytes + bytes);
    }
  }
}

using BinaryMetadataOverHttp = OverAProtocol;
INSTANTIATE_TEST_SUITE_P(, BinaryMetadataOverHttp, ::testing::Values("http"));

TEST_P(BinaryMetadataOverHttp, IsBase64AndOtherTextIsRefusedByName) {
  Serve([](RpcServerController* controller) {
    controller->SetResponseMetadata("saw", *controller->GetRequestMetadata().TryGet("key-bin"));
  });
  Start();
  HttpRequest request;
  request.set_method(HttpMethod::Post);
  request.set_uri("/rpc/flare.testing.EchoService.Echo");
  request.set_body("{}");
  request.headers().Set("Content-Type", "application/json");
  request.headers().Set("Key-Bin", "Zm8=");
  EXPECT_EQ(channel_.CallHttp(request, &controller_)->headers().TryGet("saw"), "fo");
  request.headers().Set("Key-Bin", "not base64");
  const auto refusal = channel_.CallHttp(request, &controller_);
  EXPECT_EQ(refusal->status(), HttpStatus::BadRequest);
  EXPECT_NE(refusal->body().find("\"Key-Bin\" is binary"), std::string::npos) << refusal->body();
}

using MalformedBinaryMetadata = OverAProtocol;
INSTANTIATE_TEST_SUITE_P(, MalformedBinaryMetadata, ::testing::Values("http+pb", "grpc"));

TEST_P(MalformedBinaryMetadata, InAReplyFailsTheCallByName) {
  struct Spoiler : HttpFilter {
    Action OnFilter(HttpRequest*, HttpResponse* response, HttpServerContext*) override {
      response->headers().Set("key-bin", "not base64");
      return Action::KeepProcessing;
    }
  };
  host_.server.AddHttpFilter(std::make_unique<Spoiler>());
  Start();
  for (const Kind kind : Kinds()) {
    const Status failure = Call(kind, "a");
    EXPECT_EQ(failure.code(), rpc::STATUS_PARSE_RESPONSE);
    EXPECT_NE(failure.message().find("\"key-bin\" is binary"), std::string::npos);
  }
}

}  // namespace
}  // namespace flare::test
