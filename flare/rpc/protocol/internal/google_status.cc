#include "flare/rpc/protocol/internal/google_status.h"

#include <fmt/core.h>
#include <google/protobuf/any.pb.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "flare/base/internal/base64.h"
#include "flare/base/internal/text.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/protocol/internal/proto_wire.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

enum StatusField { kCode = 1, kMessage = 2, kDetails = 3 };
enum AnyField { kTypeUrl = 1, kValue = 2 };

// Far more than a server of ours can send. An empty one takes 2 bytes on the wire, and 64 here.
constexpr size_t kMaxReceivedDetails = 1024;

std::string AsUtf8(std::string_view text) {
  return IsUtf8(text) ? std::string(text) : ToPrintable(text);
}

std::string Serialize(int google_code, std::string_view message,
                      std::span<const Status::Detail> details) {
  size_t most = 2 * FieldWriter::kMaxOverhead + message.size();
  for (const auto& [type_url, bytes] : details) {
    most += 3 * FieldWriter::kMaxOverhead + type_url.size() + bytes.size();
  }
  std::string out(most, 0);
  FieldWriter writer(out.data());
  if (google_code != 0) writer.Number(kCode, google_code);
  if (!message.empty()) writer.Bytes(kMessage, message);
  for (const Status::Detail& detail : details) {
    writer.Nested(kDetails, [&] {
      writer.Bytes(kTypeUrl, detail.type_url);
      writer.Bytes(kValue, detail.bytes);
    });
  }
  out.resize(writer.end() - out.data());
  return out;
}

bool ReadDetails(std::string_view bytes, Status* failure) {
  FieldReader status(bytes);
  while (status.Next()) {
    if (status.field() != kDetails) continue;
    Status::Detail detail;
    FieldReader any(status.bytes());
    while (any.Next()) {
      if (any.field() == kTypeUrl) detail.type_url = any.bytes();
      if (any.field() == kValue) detail.bytes = any.bytes();
    }
    if (!any.ok() || !IsUtf8(detail.type_url)) return false;
    if (failure->AddDetail(detail).details().size() > kMaxReceivedDetails) return false;
  }
  return status.ok();
}

std::string JsonOf(const Status::Detail& detail) {
  google::protobuf::Any any;
  any.set_type_url(detail.type_url);
  any.set_value(detail.bytes);
  std::string json;
  if (PrintJson(any, &json).ok()) return json;
  std::string value = EncodeBase64(detail.bytes);
  value.resize((value.size() + 3) / 4 * 4, '=');
  return fmt::format(R"({{"@type":{},"value":"{}"}})", QuoteJson(detail.type_url), value);
}

}  // namespace

std::string Utf8MessageOf(const Status& status) { return AsUtf8(status.message()); }

std::string SerializeGoogleStatus(const Status& status) {
  return Serialize(GoogleCodeOf(status.code()), Utf8MessageOf(status), status.details());
}

std::string GoogleStatusJson(const Status& status) {
  std::string details;
  for (const Status::Detail& detail : status.details()) {
    details.append(details.empty() ? "" : ",").append(JsonOf(detail));
  }
  return fmt::format(R"({{"code":{},"message":{},"details":[{}]}})", GoogleCodeOf(status.code()),
                     QuoteJson(status.message()), details);
}

int CodeForWeb(int code) {
  if (code == rpc::STATUS_PARSE_REQUEST) return rpc::STATUS_INVALID_ARGUMENT;
  return code == rpc::STATUS_OVERLOADED ? rpc::STATUS_OUT_OF_SERVICE : code;
}

int HttpStatusForWeb(int code) {
  // By Google's codes, as google/rpc/code.proto pairs them.
  constexpr std::array kStatuses = {200, 499, 500, 400, 504, 404, 409, 403, 429,
                                    400, 409, 400, 501, 500, 503, 500, 401};
  return kStatuses.at(GoogleCodeOf(CodeForWeb(code)));
}

std::string EncodeDetails(const Status& status) {
  return EncodeBase64(Serialize(0, {}, status.details()));
}

void DecodeDetails(std::string_view base64, Status* failure) {
  if (failure->ok() || base64.empty()) return;
  const std::optional<std::string> bytes = DecodeBase64(base64);
  if (bytes && ReadDetails(*bytes, failure)) return;
  *failure = Status(failure->code(), failure->message() + " (its error details are malformed)");
}

}  // namespace flare::internal
