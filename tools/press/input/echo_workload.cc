#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "echo.pb.h"
#include "tools/press/input/headers.h"
#include "tools/press/input/mix.h"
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

struct Plan {
  bool varies() const { return body.varies() || metadata.varies(); }

  Pattern body;
  RequestMetadata metadata;
  Mix mix;
};

class EchoCaller final : public Caller {
 public:
  EchoCaller(RpcChannel& channel, const Settings& settings, const Plan& plan)
      : Caller(settings),
        channel_(channel),
        plan_(plan),
        attachment_(FlattenSlow(controller_.GetRequestAttachment())),
        stamp_bytes_(std::min<size_t>(settings.body_size(), sizeof stamp_)),
        stamp_(std::hash<const void*>()(this)) {
    request_.set_body(settings.has_body_size() ? Filler(settings.body_size()) : plan.body.end);
    plan.metadata.SetFixed(controller_);
  }

  std::optional<Fault> Call(MessageLog& /*log*/) override {
    if (plan_.varies()) Vary();
    Stamp();
    channel_.CallMethod(method_, &controller_, &request_, &response_, nullptr);
    if (controller_.Failed()) return FaultOf(controller_.GetStatus());
    if (response_.body() != request_.body()) return Fault{"wrong reply", "the body differs"};
    if (!Equal(controller_.GetResponseAttachment(), attachment_)) {
      return Fault{"wrong reply", "the attachment differs"};
    }
    return std::nullopt;
  }

 private:
  void Vary() {
    Draw draw = plan_.mix.NextDraw(0);
    plan_.metadata.SetVarying(draw, scratch_, controller_);
    if (plan_.body.varies()) plan_.body.Render(draw, *request_.mutable_body());
  }

  // Overwrites the start of the body with pseudo-random characters from '0' to '?'.
  void Stamp() {
    constexpr uint64_t kEachByte = 0x0101010101010101;
    stamp_ = stamp_ * 6364136223846793005 + 1;  // Knuth's generator.
    const uint64_t characters = (stamp_ >> 4 & 0xf * kEachByte) | '0' * kEachByte;
    std::memcpy(request_.mutable_body()->data(), &characters, stamp_bytes_);
  }

  RpcChannel& channel_;
  const Plan& plan_;
  const google::protobuf::MethodDescriptor* const method_ = EchoMethod();
  const std::string attachment_;
  const size_t stamp_bytes_;
  uint64_t stamp_;
  echo::EchoRequest request_;
  echo::EchoResponse response_;
  std::string scratch_;
};

class EchoWorkload final : public Workload {
 public:
  EchoWorkload(Pattern body, RequestMetadata metadata, uint32_t seed)
      : plan_{std::move(body), std::move(metadata), Mix(seed)} {
    plan_.mix.Add(EchoMethod()->full_name(), 1);
  }

  std::string Describe() const override { return std::string(EchoMethod()->full_name()); }
  bool UsesSeed() const override { return plan_.varies(); }

  std::unique_ptr<Caller> NewCaller(RpcChannel& channel, const Settings& settings) const override {
    return std::make_unique<EchoCaller>(channel, settings, plan_);
  }

 private:
  Plan plan_;
};

}  // namespace

Expected<std::unique_ptr<Workload>> NewEchoWorkload(const std::string& body,
                                                    const CallExtras& extras) {
  if (!extras.expectations.empty()) {
    return Refusal("--expect needs a --method or an http:// URL: echoes are checked already");
  }
  auto pattern = Pattern::Parse(body);
  if (!pattern) return Refusal("the body: {}", pattern.error().message());
  auto metadata = RequestMetadata::Parse(extras.headers);
  if (!metadata) return metadata.error();
  return std::make_unique<EchoWorkload>(std::move(*pattern), std::move(*metadata), extras.seed);
}

}  // namespace flare::press
