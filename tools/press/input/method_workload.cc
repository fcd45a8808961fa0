#include "tools/press/input/method_workload.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <random>
#include <utility>

#include "tools/press/input/file.h"
#include "tools/press/input/request_text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

struct Method {
  const google::protobuf::MethodDescriptor* descriptor;
  const google::protobuf::Message* response_prototype;
  double weight;
  Requests requests;
};

class MethodCaller final : public Caller {
 public:
  MethodCaller(RpcChannel& channel, const Settings& settings, const std::vector<Method>& methods)
      : Caller(settings), channel_(channel), methods_(methods), random_(std::random_device()()) {
    std::vector<double> weights;
    for (const Method& method : methods) {
      weights.push_back(method.weight);
      responses_.emplace_back(method.response_prototype->New());
    }
    pick_method_ = {weights.begin(), weights.end()};
  }

  std::optional<Fault> Call() override {
    const size_t index = pick_method_(random_);
    const Method& method = methods_[index];
    const auto& request = method.requests[random_() % method.requests.size()];
    channel_.CallMethod(method.descriptor, &controller_, request.get(), responses_[index].get(),
                        nullptr);
    if (!controller_.Failed()) return std::nullopt;
    Fault fault = ControllerFault();
    if (methods_.size() > 1) fault.cause += fmt::format(" in {}", method.descriptor->name());
    return fault;
  }

 private:
  RpcChannel& channel_;
  const std::vector<Method>& methods_;
  std::vector<std::unique_ptr<google::protobuf::Message>> responses_;  // One for each method.
  std::minstd_rand random_;
  std::discrete_distribution<size_t> pick_method_;
};

class MethodWorkload final : public Workload {
 public:
  MethodWorkload(std::unique_ptr<Schema> schema, std::vector<Method> methods)
      : schema_(std::move(schema)), methods_(std::move(methods)) {}

  std::string Describe() const override {
    std::string text;
    for (const Method& method : methods_) {
      text += fmt::format("{}{}", text.empty() ? "" : ", ", method.descriptor->full_name());
      if (methods_.size() > 1) text += fmt::format(":{:g}", method.weight);
      if (method.requests.size() > 1) text += fmt::format(" ({} requests)", method.requests.size());
    }
    return text;
  }

  std::unique_ptr<Caller> NewCaller(RpcChannel& channel, const Settings& settings) const override {
    return std::make_unique<MethodCaller>(channel, settings, methods_);
  }

 private:
  const std::unique_ptr<Schema> schema_;  // Outlives the messages of the methods.
  const std::vector<Method> methods_;
};

Expected<Requests> LoadRequests(const MethodMix& mix, size_t index,
                                const google::protobuf::Message& prototype) {
  if (mix.request_files.empty()) return ParseRequests(mix.request, "--request", prototype);
  const std::string& path = mix.request_files[mix.request_files.size() == 1 ? 0 : index];
  const auto text = ReadTextFile(path);
  if (!text) return text.error();
  return ParseRequests(*text, path, prototype);
}

Expected<Method> LoadMethod(const MethodMix& mix, size_t index, Schema& schema) {
  const std::string_view text = mix.methods[index];
  const size_t colon = text.find(':');
  const double weight = colon == text.npos ? 1 : ParseNumber(text.substr(colon + 1)).value_or(0);
  if (weight == 0) return Refusal("--method: the weight in \"{}\" must be a number above 0", text);
  const auto method = schema.FindMethod(text.substr(0, colon));
  if (!method) return method.error();
  auto requests = LoadRequests(mix, index, schema.Prototype((*method)->input_type()));
  if (!requests) return requests.error();
  return Method{*method, &schema.Prototype((*method)->output_type()), weight, std::move(*requests)};
}

}  // namespace

Expected<std::unique_ptr<Workload>> NewMethodWorkload(const MethodMix& mix) {
  if (mix.methods.empty()) return Refusal("say which method to call with --method");
  if (mix.request_files.size() > 1 && mix.request_files.size() != mix.methods.size()) {
    return Refusal("--request_file names {} files and --method {}: give one file, or one for each",
                   mix.request_files.size(), mix.methods.size());
  }
  auto schema = Schema::Load(mix.schema);
  if (!schema) return schema.error();
  std::vector<Method> methods;
  for (size_t i = 0; i < mix.methods.size(); ++i) {
    auto method = LoadMethod(mix, i, **schema);
    if (!method) return method.error();
    methods.push_back(std::move(*method));
  }
  return std::make_unique<MethodWorkload>(std::move(*schema), std::move(methods));
}

}  // namespace flare::press
