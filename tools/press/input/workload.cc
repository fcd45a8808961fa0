#include "tools/press/input/workload.h"

#include <fmt/core.h>

#include <string_view>

namespace flare::press {
namespace {

std::string_view Meaning(int code) {
  switch (code) {
    case rpc::STATUS_FAIL_TO_CONNECT:
      return "cannot connect";
    case rpc::STATUS_TIMEOUT:
      return "timeout";
    case rpc::STATUS_SERIALIZE_REQUEST:
    case rpc::STATUS_PARSE_REQUEST:
      return "bad request";
    case rpc::STATUS_SERIALIZE_RESPONSE:
    case rpc::STATUS_PARSE_RESPONSE:
      return "bad response";
    case rpc::STATUS_SERVICE_NOT_FOUND:
    case rpc::STATUS_METHOD_NOT_FOUND:
      return "no such method";
    case rpc::STATUS_OVERLOADED:
      return "overloaded";
    case rpc::STATUS_OUT_OF_SERVICE:
      return "server stopping";
    case rpc::STATUS_NOT_SUPPORTED:
      return "not supported";
    case rpc::STATUS_IO_ERROR:
      return "I/O error";
    default:
      return "failed";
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

Fault Caller::ControllerFault() const {
  const int code = controller_.ErrorCode();
  return {fmt::format("{} (status {})", Meaning(code), code), controller_.ErrorText()};
}

std::string Filler(size_t bytes) {
  std::string text = "abcdefghijklmnopqrstuvwxyz";
  while (text.size() < bytes) text.append(text, 0, bytes - text.size());
  text.resize(bytes);
  return text;
}

}  // namespace flare::press
