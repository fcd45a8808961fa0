// Each input is read as every kind of text that press's user writes. What is accepted can be used:
// requests leave as valid messages, placeholders give harmless text, and calls are due in order.

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/struct.pb.h>

#include <string>
#include <string_view>

#include "flare/base/logging.h"
#include "tests/fuzz/fuzzer.h"
#include "tools/press/input/expectation.h"
#include "tools/press/input/http_requests.h"
#include "tools/press/input/nesting.h"
#include "tools/press/input/request_text.h"
#include "tools/press/load/stages.h"
#include "tools/press/report/limits.h"

namespace flare::test {
namespace {

namespace pb = google::protobuf;

void FuzzPlaceholders(std::string_view input) {
  const auto pattern = press::Pattern::Parse(input);
  if (!pattern) return;
  press::Draw draw(0, input.size());
  for (const press::Pattern::Piece& piece : pattern->pieces) {
    std::string text;
    piece.placeholder.AppendTo(draw, text);
    FLARE_CHECK(!text.empty() && text.find_first_not_of("0123456789abcdefTZ-:.") == text.npos);
  }
}

void FuzzRequests(std::string_view input) {
  const auto requests = press::ParseRequests(input, "file", pb::Struct::default_instance());
  if (!requests) return;
  press::RequestFiller filler;
  press::Draw draw(0, input.size());
  for (const press::Request& request : *requests) {
    const pb::Message& message = filler.Fill(request, draw);
    FLARE_CHECK(message.SerializeAsString().size() == message.ByteSizeLong());
  }
}

void FuzzHttpRequests(std::string_view input) {
  const auto entries = press::ParseHttpRequests(input, "file", {"http://shop:80", ""});
  if (!entries) return;
  for (const press::HttpEntry& entry : *entries) {
    FLARE_CHECK(entry.weight > 0 && !entry.name.empty() && !entry.requests.empty());
    std::string target;
    press::Draw draw;
    entry.requests.back().target.Render(draw, target);
    FLARE_CHECK(target.starts_with('/'), "{}", target);
  }
}

void FuzzExpectation(std::string_view input) {
  const auto expectation = press::Expectation::Parse(input);
  if (!expectation) return;
  const pb::FileDescriptorProto reply;
  const auto checks = press::ReplyChecks::Bind({*expectation}, *reply.GetDescriptor());
  if (checks)
    FLARE_CHECK(!checks->empty() && !(checks->CheckReply(reply) && checks->CheckStatus(0)));
}

void FuzzStages(std::string_view input) {
  press::Settings settings;
  if (!press::ParseStages(input, settings).ok()) return;
  const press::RateCurve curve(settings);
  const double calls = settings.rate() * settings.duration_s();
  FLARE_CHECK(curve.NanosecondsOf(calls / 3) <= curve.NanosecondsOf(calls / 2));
  FLARE_CHECK(curve.NanosecondsOf(calls / 2) <= 1e9 * settings.duration_s());
}

void FuzzLimits(std::string_view input) {
  const auto limits = press::ParseLimits(input);
  if (!limits) return;
  for (const press::Limit& limit : *limits) {
    FLARE_CHECK(press::FigureOf(press::Describe(limit)) == limit.figure, "{}", input);
  }
}

}  // namespace

void Fuzz(std::string_view input) {
  FuzzPlaceholders(input);
  FuzzRequests(input);
  FuzzHttpRequests(input);
  FuzzExpectation(input);
  FuzzStages(input);
  FuzzLimits(input);
  if (!press::CheckProtoNesting(input).ok()) FLARE_CHECK(input.size() > press::kMaxNesting);
}

}  // namespace flare::test
