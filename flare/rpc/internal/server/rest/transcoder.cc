#include "flare/rpc/internal/server/rest/transcoder.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <cerrno>
#include <optional>
#include <vector>

#include "flare/base/internal/text.h"
#include "flare/rpc/internal/call/parsed_size.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/internal/server/rest/parameters.h"

namespace flare::internal {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// The fields of google.api.HttpBody.
const FieldDescriptor* ContentTypeOf(const Message& raw) {
  return raw.GetDescriptor()->FindFieldByNumber(1);
}
const FieldDescriptor* DataOf(const Message& raw) {
  return raw.GetDescriptor()->FindFieldByNumber(2);
}

// Protobuf has JSON only for messages. Any other field's is that of a member of its message.
bool IsMember(const RestBody& body) {
  return body.field && (body.field->is_repeated() || !body.field->message_type());
}

const Message* PartOf(const Message* message, const RestBody& body) {
  return body.field ? &message->GetReflection()->GetMessage(*message, body.field) : message;
}

std::string AsOnlyMember(const FieldDescriptor& field, std::string_view json) {
  return fmt::format("{{\"{}\":{}}}", std::string(field.name()), json);
}

Status ParseMember(std::string_view bytes, const FieldDescriptor& field, Message* message) {
  const auto json = AsText(bytes);
  if (!json) return json.error();
  Status status = ParseJsonIgnoringUnknown(AsOnlyMember(field, *json), message);
  if (!status.ok()) return status;
  std::vector<const FieldDescriptor*> found;
  message->GetReflection()->ListFields(*message, &found);
  std::erase(found, &field);
  return found.empty() ? Status() : Status(EINVAL, "the body is more than one JSON value");
}

// Removes the first member of an object that protobuf has printed, with the ',' or '}' behind it.
std::string_view TakeMember(std::string_view* members) {
  size_t size = 0;
  bool in_string = false;
  for (int depth = 0; size + 1 < members->size(); ++size) {
    const char c = (*members)[size];
    if (in_string) {
      if (c == '\\') ++size;
      in_string = c != '"';
    } else if (c == ',' && depth == 0) {
      break;
    } else {
      in_string = c == '"';
      depth += (c == '{' || c == '[' ? 1 : 0) - (c == '}' || c == ']' ? 1 : 0);
    }
  }
  const std::string_view member = members->substr(0, size);
  members->remove_prefix(size + 1);
  return member;
}

// The JSON of a field that protobuf has left out.
std::string DefaultOf(const FieldDescriptor& field) {
  if (field.is_repeated()) return field.is_map() ? "{}" : "[]";
  if (field.has_presence()) return "null";
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_STRING:
      return R"("")";
    case FieldDescriptor::CPPTYPE_BOOL:
      return "false";
    case FieldDescriptor::CPPTYPE_ENUM:
      return QuoteJson(field.default_value_enum()->name());
    case FieldDescriptor::CPPTYPE_INT64:
    case FieldDescriptor::CPPTYPE_UINT64:
      return R"("0")";
    default:
      return "0";
  }
}

Status PrintMember(const Message& message, const FieldDescriptor& field, Payload* body) {
  std::string json;
  if (Status status = PrintJson(message, &json); !status.ok()) return status;
  const std::string key = QuoteJson(field.json_name()) + ":";
  for (std::string_view members = std::string_view(json).substr(1); !members.empty();) {
    if (const std::string_view member = TakeMember(&members); member.starts_with(key)) {
      *body = Payload(CreateBufferSlow(member.substr(key.size())));
      return {};
    }
  }
  *body = Payload(CreateBufferSlow(DefaultOf(field)));
  return {};
}

}  // namespace

RestTranscoder::RestTranscoder(const RestBinding& binding, std::string_view target,
                               std::string_view content_type)
    : binding_(binding),
      target_(target),
      request_type_(binding.request_body && binding.request_body->raw ? content_type : "") {}

void RestTranscoder::ReplaceQuery(std::string_view query) {
  target_ = target_.substr(0, target_.find('?')).append("?").append(query);
}

size_t RestTranscoder::Weigh(const NoncontiguousBuffer& body, const Message& type,
                             size_t limit) const {
  const std::optional<RestBody>& part = binding_.request_body;
  if (!part || part->raw) return body.ByteSize();
  if (!IsMember(*part))
    return EstimateParsedSize(body, Encoding::kJson, *PartOf(&type, *part), limit);
  return EstimateParsedSize(CreateBufferSlow(AsOnlyMember(*part->field, FlattenSlow(body))),
                            Encoding::kJson, type, limit);
}

// The body comes first, so that the path wins where both have a field.
Status RestTranscoder::Decode(const NoncontiguousBuffer& body, Message* request) const {
  request->Clear();
  Status status = DecodeBody(body, request);
  if (status.ok()) status = ReadParameters(binding_, target_, request);
  if (!status.ok() || request->IsInitialized()) return status;
  return Status(EINVAL, "required fields are missing: " + request->InitializationErrorString());
}

Status RestTranscoder::DecodeBody(const NoncontiguousBuffer& body, Message* request) const {
  const std::optional<RestBody>& part = binding_.request_body;
  if (body.Empty() && request_type_.empty()) return {};
  std::string bytes = FlattenSlow(body);
  if (!part) {
    if (Trim(bytes) == "{}") return {};  // Some clients cannot leave it out.
    return Status(EINVAL, fmt::format("{} takes no body", binding_.name));
  }
  if (IsMember(*part)) return ParseMember(bytes, *part->field, request);
  if (part->field) request = request->GetReflection()->MutableMessage(request, part->field);
  if (!part->raw) return ParseJsonIgnoringUnknown(bytes, request);
  if (!IsUtf8(request_type_)) return Status(EINVAL, "Content-Type is not UTF-8");
  request->GetReflection()->SetString(request, ContentTypeOf(*request), request_type_);
  request->GetReflection()->SetString(request, DataOf(*request), std::move(bytes));
  return {};
}

Status RestTranscoder::Encode(const Message& response, Payload* body) {
  const RestBody& part = binding_.response_body;
  if (IsMember(part)) return PrintMember(response, *part.field, body);
  const Message& sent = *PartOf(&response, part);
  if (!part.raw) return body->Encode(sent, Encoding::kJson);
  std::string scratch;
  response_type_ = sent.GetReflection()->GetString(sent, ContentTypeOf(sent));
  *body = Payload(
      CreateBufferSlow(sent.GetReflection()->GetStringReference(sent, DataOf(sent), &scratch)));
  return {};
}

}  // namespace flare::internal
