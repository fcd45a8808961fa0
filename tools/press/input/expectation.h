// The checks that --expect makes on replies.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/press/input/workload.h"
#include "tools/press/text.h"

namespace google::protobuf {
class Descriptor;
class FieldDescriptor;
class Message;
}  // namespace google::protobuf

namespace flare::press {

// One check, such as "GetOrder:reply.total_cents>0" or "status=200|404".
struct Expectation {
  enum class Relation : uint8_t { kIs, kIsNot, kHas, kAtMost, kAtLeast, kBelow, kAbove };

  static Expected<Expectation> Parse(std::string_view text);

  bool orders() const { return relation >= Relation::kAtMost; }
  // Nothing if it holds for a subject with that value.
  std::optional<Fault> Check(std::string_view value) const;

  std::string text;     // Without the method.
  std::string method;   // Empty: all of them.
  std::string subject;  // Such as "status" or "reply.total_cents".
  Relation relation = Relation::kIs;
  std::vector<std::string> values;  // One, or the alternatives of kIs and kIsNot.
  double bound = 0;                 // If it orders.
};

// For each of `methods`, the checks among `texts` that apply to it.
Expected<std::vector<std::vector<Expectation>>> AssignExpectations(
    const std::vector<std::string>& texts, const std::vector<std::string>& methods);

// The checks of one protobuf method. Thread-safe.
class ReplyChecks {
 public:
  // Refuses a check that could never hold, or never fail.
  static Expected<ReplyChecks> Bind(const std::vector<Expectation>& expectations,
                                    const google::protobuf::Descriptor& reply);

  bool empty() const { return fields_.empty() && status_.empty() && messages_.empty(); }
  // If not, any failure of a call is a fault.
  bool judges_status() const { return !status_.empty(); }

  std::optional<Fault> CheckStatus(int code) const;
  std::optional<Fault> CheckCount(size_t messages) const;
  std::optional<Fault> CheckReply(const google::protobuf::Message& reply) const;

 private:
  struct FieldCheck {
    Expectation expectation;
    std::vector<const google::protobuf::FieldDescriptor*> path;
  };

  Status Add(Expectation expectation, const google::protobuf::Descriptor& reply);

  std::vector<FieldCheck> fields_;
  std::vector<Expectation> status_;
  std::vector<Expectation> messages_;
};

}  // namespace flare::press
