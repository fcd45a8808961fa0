// A protobuf request with placeholders. Its text is parsed once, and a call only sets the fields
// that they stand in.
//
// To find those fields, each placeholder is replaced by a mark before parsing: a value of its kind,
// made of a number that the text does not hold. So protobuf's own parsers decide what goes where.
#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tools/press/input/placeholder.h"
#include "tools/press/text.h"

namespace flare::press {

// Thread-safe.
class Request {
 public:
  using Parser = std::function<Status(const std::string& text, google::protobuf::Message&)>;

  // Refuses a placeholder that is in no field which can take its values.
  static Expected<Request> Parse(std::string_view text, const google::protobuf::Message& prototype,
                                 const Parser& parser);

  bool varies() const { return !placeholders_.empty(); }

 private:
  friend class RequestFiller;

  // A field that holds placeholders.
  struct Blank {
    struct Step {
      const google::protobuf::FieldDescriptor* field;
      int index;  // Negative unless the field is repeated.
    };

    std::vector<Step> path;  // From the request down to the field.
    Pattern pattern;         // For all but a string, one placeholder alone.
    size_t place = 0;        // Of its first placeholder, among the request's.
  };
  class Finder;

  Request() = default;
  std::string MarkOf(size_t place) const;
  Status CheckBlanks() const;

  std::unique_ptr<google::protobuf::Message> marked_;
  std::vector<Placeholder> placeholders_;
  int mark_prefix_ = 0;
};

// Makes the messages of one caller, for one method.
class RequestFiller {
 public:
  // The message lasts until the next call, and no longer than `request`.
  const google::protobuf::Message& Fill(const Request& request, Draw& draw);

 private:
  void Set(const Request::Blank& blank, Draw& draw);

  const Request* copied_ = nullptr;
  std::unique_ptr<google::protobuf::Message> message_;
  std::vector<Request::Blank>
      blanks_;  // Found in each copy, whose maps have an order of their own.
  std::string text_;
};

}  // namespace flare::press
