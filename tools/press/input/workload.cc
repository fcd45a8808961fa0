#include "tools/press/input/workload.h"

#include <fmt/core.h>

#include <algorithm>

#include "flare/rpc/internal/call/call_metrics.h"

namespace flare::press {
namespace {

std::string Meaning(int code) {
  switch (code) {
    case rpc::STATUS_FAIL_TO_CONNECT:
      return "cannot connect";
    case rpc::STATUS_SERIALIZE_REQUEST:
    case rpc::STATUS_PARSE_REQUEST:
      return "bad request";
    case rpc::STATUS_SERIALIZE_RESPONSE:
    case rpc::STATUS_PARSE_RESPONSE:
      return "bad response";
    case rpc::STATUS_SERVICE_NOT_FOUND:
    case rpc::STATUS_METHOD_NOT_FOUND:
      return "no such method";
    case rpc::STATUS_OUT_OF_SERVICE:
      // gRPC's servers and proxies also say this when they are overloaded.
      return "unavailable";
    case rpc::STATUS_IO_ERROR:
      return "I/O error";
    default:
      std::string name = internal::NameOfStatus(code);
      std::ranges::replace(name, '_', ' ');
      return name == std::to_string(code) ? "failed" : name;
  }
}

}  // namespace

Caller::Caller(const Settings& settings) {
  controller_.SetTimeout(std::chrono::milliseconds(settings.timeout_ms()));
  controller_.SetMaxRetries(0);  // A retry would hide a refusal, and add load that is in no book.
  controller_.SetRequestAttachment(CreateBufferSlow(Filler(settings.attachment_size())));
  if (settings.has_compression()) {
    controller_.SetCompressionAlgorithm(
        static_cast<rpc::CompressionAlgorithm>(settings.compression()));
  }
}

Fault Caller::FaultOf(const Status& failure) {
  return {fmt::format("{} (status {})", Meaning(failure.code()), failure.code()),
          failure.message()};
}

std::string Filler(size_t bytes) {
  std::string text = "abcdefghijklmnopqrstuvwxyz";
  while (text.size() < bytes) text.append(text, 0, bytes - text.size());
  text.resize(bytes);
  return text;
}

}  // namespace flare::press
