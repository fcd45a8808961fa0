#include "flare/rpc/protocol/internal/web/wire.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "flare/base/internal/base64.h"
#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"
#include "flare/http/request.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxTimeoutDigits = 10;
constexpr size_t kMaxErrorTextBytes = size_t{60} * 1024;

// By gRPC's numbers.
constexpr std::array<std::string_view, 17> kCodeNames = {
    "",          "canceled",       "unknown",           "invalid_argument",   "deadline_exceeded",
    "not_found", "already_exists", "permission_denied", "resource_exhausted", "failed_precondition",
    "aborted",   "out_of_range",   "unimplemented",     "internal",           "unavailable",
    "data_loss", "unauthenticated"};

Status BadParameter(std::string cause) {
  return Status(rpc::STATUS_INVALID_ARGUMENT, std::move(cause));
}

}  // namespace

std::optional<Encoding> EncodingOfCodec(std::string_view codec) {
  if (codec == "proto") return Encoding::kBinary;
  if (codec == "json") return Encoding::kLenientJson;
  return std::nullopt;
}

void AppendEndRecord(char flags, std::string_view text, NoncontiguousBuffer* out) {
  std::array<char, kGrpcPrefixBytes> prefix{flags};
  for (size_t i = 1; i != prefix.size(); ++i) {
    prefix[i] = static_cast<char>(text.size() >> (32 - 8 * i));
  }
  out->Append(std::string_view(prefix.data(), prefix.size()));
  out->Append(text);
}

std::optional<uint64_t> ParseConnectTimeoutMs(std::string_view value) {
  const auto milliseconds = ParseDecimal<uint64_t>(value);
  if (!milliseconds || value.size() > kMaxTimeoutDigits) return std::nullopt;
  return std::max<uint64_t>(*milliseconds, 1);
}

Expected<ConnectQuery, Status> ParseConnectQuery(std::string_view target) {
  HttpRequest request;
  request.set_uri(std::string(target));
  if (request.TryGetQueryParameter("connect").value_or("v1") != "v1") {
    return BadParameter("the parameter connect must be v1");
  }
  std::optional<std::string> message = request.TryGetQueryParameter("message");
  if (!message) return BadParameter("a GET needs the parameters message and encoding");
  if (request.TryGetQueryParameter("base64") == "1") message = DecodeBase64(*message);
  if (!message) return BadParameter("the parameter message is not base64");
  return ConnectQuery{.codec = request.TryGetQueryParameter("encoding").value_or(""),
                      .compression = request.TryGetQueryParameter("compression").value_or(""),
                      .message = std::move(*message)};
}

HttpStatus HttpStatusOfConnectError(const Status& failure) {
  return static_cast<HttpStatus>(HttpStatusForWeb(failure.code()));
}

std::string ConnectErrorJson(const Status& failure) {
  std::string json =
      fmt::format(R"({{"code":"{}")", kCodeNames.at(GoogleCodeOf(CodeForWeb(failure.code()))));
  if (!failure.message().empty()) {
    json += R"(,"message":)" + QuoteJson(Truncate(failure.message(), kMaxErrorTextBytes));
  }
  std::vector<std::string> details;
  for (const Status::Detail& detail : failure.details()) {
    details.push_back(fmt::format(R"({{"type":{},"value":"{}"}})", QuoteJson(detail.type_name()),
                                  EncodeBase64(detail.bytes)));
  }
  if (!details.empty()) json += fmt::format(R"(,"details":[{}])", fmt::join(details, ","));
  return json + '}';
}

std::string ConnectEndJson(const Status& status, const HttpHeaders& trailers) {
  std::map<std::string, std::vector<std::string>> values;
  for (const auto& [name, value] : trailers) {
    std::string key;
    std::ranges::transform(name, std::back_inserter(key), ToLower);
    values[key].push_back(QuoteJson(value));
  }
  std::vector<std::string> entries;
  entries.reserve(values.size());
  for (const auto& [name, list] : values) {
    entries.push_back(fmt::format("{}:[{}]", QuoteJson(name), fmt::join(list, ",")));
  }
  std::vector<std::string> parts;
  if (!status.ok()) parts.push_back(R"("error":)" + ConnectErrorJson(status));
  if (!entries.empty()) {
    parts.push_back(fmt::format(R"("metadata":{{{}}})", fmt::join(entries, ",")));
  }
  return fmt::format("{{{}}}", fmt::join(parts, ","));
}

}  // namespace flare::internal
