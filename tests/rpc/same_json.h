// The promise of plain_json.h: where it gives a result, that is protobuf's own.
#pragma once

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <optional>
#include <string>

#include "flare/rpc/internal/call/json/plain_json.h"
#include "tests/rpc/everything.pb.h"

namespace flare::test {

// Unlike a comparison of fields, it tells 0 from -0.
inline std::string ExactBytes(const Everything& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    (void)message.SerializePartialToCodedStream(&stream);
  }
  return bytes;
}

// That of a map's entries is unspecified.
inline bool DifferOnlyInOrder(std::string a, std::string b) {
  Everything parsed[2];
  if (!google::protobuf::util::JsonStringToMessage(a, &parsed[0]).ok() ||
      !google::protobuf::util::JsonStringToMessage(b, &parsed[1]).ok()) {
    return false;
  }
  std::ranges::sort(a);
  std::ranges::sort(b);
  return a == b && ExactBytes(parsed[0]) == ExactBytes(parsed[1]);
}

// Each returns nothing if the quick way declines, and else how it differs, which should be empty.

inline std::optional<std::string> CompareParsing(const std::string& json, bool ignore_unknown) {
  Everything ours;
  if (!internal::ParsePlainJson(json, ignore_unknown, &ours)) return std::nullopt;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = ignore_unknown;
  Everything theirs;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &theirs, options);
  if (status.ok() && ExactBytes(ours) == ExactBytes(theirs)) return "";
  return fmt::format("{}\nours: {}\nprotobuf: {} {}", json, ours.ShortDebugString(),
                     status.ToString(), theirs.ShortDebugString());
}

inline std::optional<std::string> ComparePrinting(const Everything& message, bool proto_names) {
  std::string ours;
  if (!internal::PrintPlainJson(message, proto_names, &ours)) return std::nullopt;
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = proto_names;
  std::string theirs;
  const auto status = google::protobuf::util::MessageToJsonString(message, &theirs, options);
  if (status.ok() && (ours == theirs || DifferOnlyInOrder(ours, theirs))) return "";
  return fmt::format("ours: {}\nprotobuf: {} {}", ours, status.ToString(), theirs);
}

}  // namespace flare::test
