#include "flare/rpc/internal/call/trace_context.h"

#include <fmt/core.h>

#include <algorithm>

namespace flare::internal {
namespace {

constexpr std::string_view kTraceState = "tracestate";
constexpr size_t kMaxStateBytes = 512;  // What the standard asks to be passed on.

bool IsHex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsId(std::string_view text) {
  return IsHex(text) && text.find_first_not_of('0') != std::string_view::npos;
}

// "00-<32 digits>-<16 digits>-<flags>". A later version may add fields.
std::optional<TraceContext> ParseParent(std::string_view text) {
  constexpr size_t kSize = 55;
  if (text.size() < kSize || text[2] != '-' || text[35] != '-' || text[52] != '-') return {};
  const std::string_view version = text.substr(0, 2);
  const std::string_view flags = text.substr(53, 2);
  if (!IsHex(version) || version == "ff" || !IsHex(flags)) return {};
  if (text.size() > kSize && (version == "00" || text[kSize] != '-')) return {};
  TraceContext context;
  context.trace_id = text.substr(3, 32);
  context.span_id = text.substr(36, 16);
  context.sampled = std::string_view("13579bdf").find(flags[1]) != std::string_view::npos;
  if (!IsId(context.trace_id) || !IsId(context.span_id)) return {};
  return context;
}

bool IsPlainText(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

std::optional<TraceContext> ReadTraceContext(const HttpHeaders& headers) {
  const auto parents = headers.TryGetMultiple(kTraceParent);
  std::optional<TraceContext> context =
      parents.size() == 1 ? ParseParent(parents[0]) : std::nullopt;
  if (!context) return {};
  for (const std::string_view state : headers.TryGetMultiple(kTraceState)) {
    context->state.append(context->state.empty() ? "" : ",").append(state);
  }
  // It goes out with every onward call, which a peer's bad one must not fail.
  if (context->state.size() > kMaxStateBytes || !IsPlainText(context->state)) context->state = "";
  return context;
}

void WriteTraceContext(const TraceContext& context, HttpHeaders* headers) {
  if (headers->TryGet(kTraceParent)) return;
  headers->Set(kTraceParent,
               fmt::format("00-{}-{}-0{:d}", context.trace_id, context.span_id, context.sampled));
  if (!context.state.empty()) headers->Set(kTraceState, context.state);
}

bool IsOnlyTraceContext(const HttpHeaders& headers) {
  return std::all_of(headers.begin(), headers.end(), [](const HttpHeaders::Field& field) {
    return field.name == kTraceParent || field.name == kTraceState;
  });
}

}  // namespace flare::internal
