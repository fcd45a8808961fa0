#include "flare/init/internal/otlp/messages.h"

#include <bit>
#include <charconv>
#include <chrono>
#include <variant>

#include "flare/base/internal/text.h"
#include "flare/rpc/internal/server/recent_calls.h"
#include "flare/rpc/protocol/internal/proto_wire.h"

namespace flare::internal {
namespace {

// The fields of the messages in opentelemetry/proto.
enum SpanField : uint32_t {
  kTraceId = 1,
  kSpanId = 2,
  kTraceState = 3,
  kParentSpanId = 4,
  kName = 5,
  kKind = 6,
  kStartTime = 7,
  kEndTime = 8,
  kAttributes = 9,
  kStatus = 15,
};
enum StatusField : uint32_t { kMessage = 2, kCode = 3 };
enum KeyValueField : uint32_t { kKey = 1, kValue = 2 };
enum AnyValueField : uint32_t { kText = 1, kBool = 2, kInteger = 3, kDouble = 4 };
enum RequestField : uint32_t { kResourceSpans = 1 };
enum ResourceSpansField : uint32_t { kResource = 1, kScopeSpans = 2 };
enum ResourceField : uint32_t { kResourceAttributes = 1 };
enum ScopeSpansField : uint32_t { kScope = 1, kSpans = 2 };
enum ScopeField : uint32_t { kScopeName = 1 };
enum ResponseField : uint32_t { kPartialSuccess = 1 };
enum PartialSuccessField : uint32_t { kRejectedSpans = 1, kErrorMessage = 2 };

constexpr uint64_t kStatusError = 2;

// Room for a field with that text, of which each byte may become four.
size_t RoomFor(std::string_view text) { return FieldWriter::kMaxOverhead + 4 * text.size(); }

size_t RoomForAttribute(std::string_view key, std::string_view text) {
  return 2 * FieldWriter::kMaxOverhead + RoomFor(key) + RoomFor(text);
}

// What `write` gives to a FieldWriter, which is at most `room` bytes.
template <class F>
std::string Encode(size_t room, F write) {
  std::string scratch(room, '\0');
  FieldWriter out(scratch.data());
  write(out);
  return {scratch.data(), out.end()};
}

void WriteText(FieldWriter& out, uint32_t field, std::string_view text) {
  IsUtf8(text) ? out.Bytes(field, text) : out.Bytes(field, ToPrintable(text));
}

void WriteId(FieldWriter& out, uint32_t field, std::string_view digits) {
  char bytes[16] = {};
  const size_t size = digits.size() / 2;
  for (size_t i = 0; i < size; ++i) {
    uint8_t byte = 0;
    std::from_chars(digits.data() + 2 * i, digits.data() + 2 * i + 2, byte, 16);
    bytes[i] = static_cast<char>(byte);
  }
  if (size != 0) out.Bytes(field, {bytes, size});
}

void WriteValue(FieldWriter& out, const std::string& text) { WriteText(out, kText, text); }
void WriteValue(FieldWriter& out, bool truth) { out.Number(kBool, truth ? 1 : 0); }
void WriteValue(FieldWriter& out, int64_t number) { out.Number(kInteger, number); }
void WriteValue(FieldWriter& out, double number) {
  out.Fixed64(kDouble, std::bit_cast<uint64_t>(number));
}

template <class T>
void WriteAttribute(FieldWriter& out, uint32_t field, std::string_view key, const T& value) {
  out.Nested(field, [&] {
    WriteText(out, kKey, key);
    out.Nested(kValue, [&] { WriteValue(out, value); });
  });
}

uint64_t NumberOf(Span::Kind kind) {
  return kind == Span::Kind::kInternal ? 1 : kind == Span::Kind::kServer ? 2 : 3;
}

}  // namespace

std::string EncodeOtlpSpan(const Span& span) {
  const std::string error =
      span.status.ok() ? "" : ErrorTextToShow(span.status.code(), span.status.message());
  size_t room = 256 + RoomFor(span.name) + RoomFor(span.context.state) + RoomFor(error);
  bool failed = false;
  for (const auto& [key, value] : span.attributes) {
    const auto* text = std::get_if<std::string>(&value);
    room += RoomForAttribute(key, text ? *text : std::string_view());
    failed |= key == "error.type";
  }
  return Encode(room, [&](FieldWriter& out) {
    const std::chrono::nanoseconds start = span.start.time_since_epoch();
    WriteId(out, kTraceId, span.context.trace_id);
    WriteId(out, kSpanId, span.context.span_id);
    if (!span.context.state.empty()) WriteText(out, kTraceState, span.context.state);
    WriteId(out, kParentSpanId, span.parent_span_id);
    WriteText(out, kName, span.name);
    out.Number(kKind, NumberOf(span.kind));
    out.Fixed64(kStartTime, start.count());
    out.Fixed64(kEndTime, (start + span.duration).count());
    for (const Span::Attribute& attribute : span.attributes) {
      std::visit([&](const auto& value) { WriteAttribute(out, kAttributes, attribute.key, value); },
                 attribute.value);
    }
    if (!failed) return;
    out.Nested(kStatus, [&] {
      WriteText(out, kMessage, error);
      out.Number(kCode, kStatusError);
    });
  });
}

std::string EncodeOtlpRequest(const TextByName& resource, std::span<const std::string> spans) {
  size_t room = 128;
  for (const auto& [key, value] : resource) room += RoomForAttribute(key, value);
  for (const std::string& span : spans) room += FieldWriter::kMaxOverhead + span.size();
  return Encode(room, [&](FieldWriter& out) {
    out.Nested(kResourceSpans, [&] {
      out.Nested(kResource, [&] {
        for (const auto& pair : resource) {
          WriteAttribute(out, kResourceAttributes, pair.first, pair.second);
        }
      });
      out.Nested(kScopeSpans, [&] {
        out.Nested(kScope, [&] { out.Bytes(kScopeName, "flare"); });
        for (const std::string& span : spans) out.Bytes(kSpans, span);
      });
    });
  });
}

OtlpRejection DecodeOtlpResponse(std::string_view response) {
  OtlpRejection rejection;
  for (FieldReader outer(response); outer.Next();) {
    if (outer.field() != kPartialSuccess) continue;
    for (FieldReader inner(outer.bytes()); inner.Next();) {
      if (inner.field() == kRejectedSpans) rejection.spans = inner.number();
      if (inner.field() == kErrorMessage) rejection.why = inner.bytes();
    }
  }
  return rejection;
}

}  // namespace flare::internal
