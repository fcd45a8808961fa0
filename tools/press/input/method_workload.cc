#include "tools/press/input/method_workload.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <utility>

#include "tools/press/input/expectation.h"
#include "tools/press/input/file.h"
#include "tools/press/input/headers.h"
#include "tools/press/input/mix.h"
#include "tools/press/input/request_text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;

struct Entry {
  bool streams() const { return method->client_streaming() || method->server_streaming(); }

  const pb::MethodDescriptor* method;
  const pb::Message* reply_prototype;
  double weight;
  std::vector<Request> requests;
  bool varies = false;  // If not, its calls need no Draw, and write to nothing that is shared.
  ReplyChecks checks = {};
};

struct Plan {
  explicit Plan(uint32_t seed) : mix(seed) {}

  std::unique_ptr<Schema> schema;  // Outlives the messages of the entries.
  std::vector<Entry> entries;
  Mix mix;
  RequestMetadata metadata;
  StreamPlan streams;
};

class MethodCaller final : public Caller {
 public:
  MethodCaller(RpcChannel& channel, const Settings& settings, const Plan& plan)
      : Caller(settings),
        channel_(channel),
        plan_(plan),
        dice_(plan.mix.NewDice()),
        fillers_(plan.entries.size()) {
    plan.metadata.SetFixed(controller_);
    for (const Entry& entry : plan.entries) replies_.emplace_back(entry.reply_prototype->New());
  }

  size_t Choose() override { return plan_.mix.MethodOf(chosen_ = plan_.mix.Pick(dice_)); }

  std::optional<Fault> Call(MessageLog& log) override {
    const Entry& entry = plan_.entries[chosen_];
    Draw draw = NextDraw();
    plan_.metadata.SetVarying(draw, scratch_, controller_);
    std::optional<Fault> fault = entry.streams() ? CallStream(draw, log) : CallUnary(draw);
    if (fault && plan_.mix.methods().size() > 1) {
      fault->cause += fmt::format(" in {}", entry.method->name());
    }
    return fault;
  }

 private:
  Draw NextDraw() const {
    return plan_.entries[chosen_].varies ? plan_.mix.NextDraw(plan_.mix.MethodOf(chosen_)) : Draw();
  }

  const pb::Message& NextRequest(Draw& draw) {
    const std::vector<Request>& requests = plan_.entries[chosen_].requests;
    const size_t index = requests.size() == 1 ? 0 : draw.Below(requests.size());
    return fillers_[chosen_].Fill(requests[index], draw);
  }

  std::optional<Fault> CallUnary(Draw& draw) {
    const Entry& entry = plan_.entries[chosen_];
    pb::Message& reply = *replies_[chosen_];
    channel_.CallMethod(entry.method, &controller_, &NextRequest(draw), &reply, nullptr);
    if (!controller_.Failed()) {
      if (entry.checks.empty()) return std::nullopt;
      if (auto fault = entry.checks.CheckReply(reply)) return fault;
    }
    return Judge(controller_.GetStatus(), 1);
  }

  std::optional<Fault> CallStream(Draw& draw, MessageLog& log) {
    const Entry& entry = plan_.entries[chosen_];
    pb::Message& reply = *replies_[chosen_];
    bool is_first = true;
    size_t replies = 0;
    std::optional<Fault> fault;
    const auto next_request = [&]() -> const pb::Message& {
      if (!std::exchange(is_first, false)) draw = NextDraw();
      return NextRequest(draw);
    };
    const auto on_reply = [&] {
      ++replies;
      fault = entry.checks.CheckReply(reply);
      return !fault;
    };
    const Status status =
        StreamCall{*entry.method, plan_.streams, next_request, reply, on_reply}.Run(
            channel_, controller_, log);
    return fault ? fault : Judge(status, replies);
  }

  std::optional<Fault> Judge(const Status& status, size_t replies) const {
    const ReplyChecks& checks = plan_.entries[chosen_].checks;
    std::optional<Fault> unexpected = checks.CheckStatus(status.code());
    if (status.ok()) return unexpected ? unexpected : checks.CheckCount(replies);
    if (checks.judges_status() && !unexpected) return std::nullopt;
    return FaultOf(status);
  }

  RpcChannel& channel_;
  const Plan& plan_;
  Draw dice_;
  size_t chosen_ = 0;
  std::vector<RequestFiller> fillers_;  // These two have one for each entry.
  std::vector<std::unique_ptr<pb::Message>> replies_;
  std::string scratch_;
};

class MethodWorkload final : public Workload {
 public:
  explicit MethodWorkload(uint32_t seed) : plan_(seed) {}

  Status Load(MethodMix mix, const CallExtras& extras) {
    auto metadata = RequestMetadata::Parse(extras.headers);
    if (!metadata) return metadata.error();
    mix.schema.metadata = plan_.metadata = std::move(*metadata);
    auto schema = Schema::Load(mix.schema);
    if (!schema) return schema.error();
    plan_.schema = std::move(*schema);
    for (size_t i = 0; i < mix.methods.size(); ++i) {
      if (Status status = AddEntry(mix, i); !status.ok()) return status;
    }
    plan_.streams = mix.streams.value_or(StreamPlan());
    if (mix.streams && std::ranges::none_of(plan_.entries, &Entry::streams)) {
      return Refusal("the --stream_ flags do not apply, as no --method streams");
    }
    return AddChecks(extras.expectations);
  }

  std::string Describe() const override {
    std::string text;
    for (const Entry& entry : plan_.entries) {
      text += fmt::format("{}{}", text.empty() ? "" : ", ", entry.method->full_name());
      if (plan_.entries.size() > 1) text += fmt::format(":{:g}", entry.weight);
      if (entry.requests.size() > 1) text += fmt::format(" ({} requests)", entry.requests.size());
      if (entry.method->client_streaming())
        text += fmt::format(" (sends {})", plan_.streams.requests);
      if (entry.method->server_streaming() && plan_.streams.replies > 0)
        text += fmt::format(" (reads {})", plan_.streams.replies);
    }
    return text;
  }

  std::vector<std::string> Methods() const override { return plan_.mix.methods(); }
  bool UsesSeed() const override { return plan_.entries.size() > 1 || plan_.entries[0].varies; }

  std::unique_ptr<Caller> NewCaller(RpcChannel& channel, const Settings& settings) const override {
    return std::make_unique<MethodCaller>(channel, settings, plan_);
  }

 private:
  static Expected<std::vector<Request>> LoadRequests(const MethodMix& mix, size_t index,
                                                     const pb::Message& prototype) {
    const auto own = [&](const auto& all) { return all[all.size() == 1 ? 0 : index]; };
    if (!mix.requests.empty()) return ParseRequests(own(mix.requests), "--request", prototype);
    if (mix.request_files.empty()) return EmptyRequest(prototype);
    const auto text = ReadTextFile(own(mix.request_files));
    if (!text) return text.error();
    return ParseRequests(*text, own(mix.request_files), prototype);
  }

  Status AddEntry(const MethodMix& mix, size_t index) {
    const std::string_view text = mix.methods[index];
    const size_t colon = text.find(':');
    const double weight = colon == text.npos ? 1 : ParseWeight(text.substr(colon + 1)).value_or(0);
    if (weight == 0)
      return Refusal("--method: the weight in \"{}\" must be a number above 0", text);
    const auto method = plan_.schema->FindMethod(text.substr(0, colon));
    if (!method) return method.error();
    auto requests = LoadRequests(mix, index, plan_.schema->Prototype((*method)->input_type()));
    if (!requests) return requests.error();
    const bool varies = plan_.metadata.varies() || requests->size() > 1 || (*requests)[0].varies();
    plan_.entries.push_back({*method, &plan_.schema->Prototype((*method)->output_type()), weight,
                             std::move(*requests), varies});
    plan_.mix.Add((*method)->full_name(), weight);
    return {};
  }

  Status AddChecks(const std::vector<std::string>& expectations) {
    const auto assigned = AssignExpectations(expectations, plan_.mix.methods());
    if (!assigned) return assigned.error();
    for (size_t i = 0; i < plan_.entries.size(); ++i) {
      Entry& entry = plan_.entries[i];
      auto checks =
          ReplyChecks::Bind((*assigned)[plan_.mix.MethodOf(i)], *entry.method->output_type());
      if (!checks) return checks.error();
      entry.checks = std::move(*checks);
    }
    return {};
  }

  Plan plan_;
};

}  // namespace

Expected<std::unique_ptr<Workload>> NewMethodWorkload(MethodMix mix, const CallExtras& extras) {
  if (mix.methods.empty()) return Refusal("say which method to call with --method");
  const size_t given = std::max(mix.request_files.size(), mix.requests.size());
  if (given > 1 && given != mix.methods.size()) {
    return Refusal("there are {} of --{} and {} of --method: give one, or one for each method",
                   given, mix.requests.empty() ? "request_file" : "request", mix.methods.size());
  }
  auto workload = std::make_unique<MethodWorkload>(extras.seed);
  if (Status status = workload->Load(std::move(mix), extras); !status.ok()) return status;
  return workload;
}

}  // namespace flare::press
