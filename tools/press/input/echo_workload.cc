#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "echo.pb.h"
#include "tools/press/input/workload.h"

namespace flare::press {
namespace {

namespace echo = example::protobuf_echo;

const google::protobuf::MethodDescriptor* EchoMethod() {
  return echo::EchoRequest::descriptor()->file()->service(0)->method(0);
}

bool Equal(const NoncontiguousBuffer& buffer, std::string_view bytes) {
  if (buffer.ByteSize() != bytes.size()) return false;
  for (const std::string_view slice : buffer) {
    if (!bytes.starts_with(slice)) return false;
    bytes.remove_prefix(slice.size());
  }
  return true;
}

class EchoCaller final : public Caller {
 public:
  EchoCaller(RpcChannel& channel, const Settings& settings, const std::string& body)
      : Caller(settings),
        channel_(channel),
        attachment_(FlattenSlow(controller_.GetRequestAttachment())),
        stamp_bytes_(std::min<size_t>(settings.body_size(), sizeof stamp_)),
        stamp_(std::hash<const void*>()(this)) {
    request_.set_body(settings.has_body_size() ? Filler(settings.body_size()) : body);
  }

  std::optional<Fault> Call() override {
    Stamp();
    channel_.CallMethod(method_, &controller_, &request_, &response_, nullptr);
    if (controller_.Failed()) return ControllerFault();
    if (response_.body() != request_.body()) return Fault{"wrong reply", "the body differs"};
    if (!Equal(controller_.GetResponseAttachment(), attachment_)) {
      return Fault{"wrong reply", "the attachment differs"};
    }
    return std::nullopt;
  }

 private:
  // Overwrites the start of the body with pseudo-random characters from '0' to '?'.
  void Stamp() {
    constexpr uint64_t kEachByte = 0x0101010101010101;
    stamp_ = stamp_ * 6364136223846793005 + 1;  // Knuth's generator.
    const uint64_t characters = (stamp_ >> 4 & 0xf * kEachByte) | '0' * kEachByte;
    std::memcpy(request_.mutable_body()->data(), &characters, stamp_bytes_);
  }

  RpcChannel& channel_;
  const google::protobuf::MethodDescriptor* const method_ = EchoMethod();
  const std::string attachment_;
  const size_t stamp_bytes_;
  uint64_t stamp_;
  echo::EchoRequest request_;
  echo::EchoResponse response_;
};

class EchoWorkload final : public Workload {
 public:
  explicit EchoWorkload(std::string body) : body_(std::move(body)) {}

  std::string Describe() const override { return std::string(EchoMethod()->full_name()); }

  std::unique_ptr<Caller> NewCaller(RpcChannel& channel, const Settings& settings) const override {
    return std::make_unique<EchoCaller>(channel, settings, body_);
  }

 private:
  const std::string body_;
};

}  // namespace

std::unique_ptr<Workload> NewEchoWorkload(std::string body) {
  return std::make_unique<EchoWorkload>(std::move(body));
}

}  // namespace flare::press
