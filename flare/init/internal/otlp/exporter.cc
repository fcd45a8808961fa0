// A span is encoded by the thread that ends it, and spooled. The spool's thread posts one batch at
// a time. While that waits for the collector the spool fills, and then further spans are dropped.
#include "flare/init/internal/otlp/exporter.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/backoff.h"
#include "flare/base/internal/forked.h"
#include "flare/base/internal/log/spool.h"
#include "flare/base/internal/secret.h"
#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/base/metrics.h"
#include "flare/fiber/latch.h"
#include "flare/init/internal/otlp/messages.h"
#include "flare/init/internal/otlp/settings.h"
#include "flare/rpc/http_client.h"
#include "flare/rpc/internal/call/http_compression.h"

namespace flare::internal {
namespace {

constexpr std::chrono::seconds kFlushTimeout{2};
constexpr std::chrono::milliseconds kTimeToHeedCancellation{500};
constexpr std::chrono::minutes kTimeBetweenWarnings{1};
constexpr size_t kMaxBatchBytes = size_t{4} << 20;  // What collectors take by default, or less.
constexpr size_t kMaxResponseBytes = size_t{1} << 20;
constexpr size_t kMaxQuotedBytes = 200;

// How one request went.
struct Outcome {
  uint64_t lost = 0;
  std::string why = {};
  std::optional<Duration> retry_after = {};  // At the soonest. Empty if that is no use.
};

Outcome Judge(const Expected<HttpResponse>& response, uint64_t spans) {
  if (!response) return {spans, response.error().message(), Duration()};
  const int status = static_cast<int>(response->status());
  if (status / 100 == 2) {
    const std::string body = response->body();
    const OtlpRejection rejection = DecodeOtlpResponse(body);
    return {std::min(rejection.spans, spans),
            "it has rejected them: " + ToPrintable(Truncate(rejection.why, kMaxQuotedBytes))};
  }
  Outcome outcome{spans, fmt::format("it has answered with the HTTP status {}", status)};
  if (status == 429 || status == 502 || status == 503 || status == 504) {
    const std::string_view field = response->headers().TryGet("Retry-After").value_or("0");
    uint32_t seconds = 0;
    std::from_chars(field.begin(), field.end(), seconds);
    outcome.retry_after = std::chrono::seconds(seconds);
  }
  return outcome;
}

size_t SizeOfFirstBatch(std::span<const std::string> spans, size_t at_most) {
  size_t count = 0;
  for (size_t bytes = 0; count < std::min(at_most, spans.size()); ++count) {
    bytes += spans[count].size();
    if (count != 0 && bytes > kMaxBatchBytes) break;
  }
  return count;
}

}  // namespace

class OtlpExporter final : public SpanExporter {
 public:
  explicit OtlpExporter(OtlpSettings settings)
      : settings_(std::move(settings)),
        shown_url_(MaskSecrets(settings_.url.substr(0, settings_.url.find('?')))),
        client_({.max_redirects = 0, .max_reply_bytes = kMaxResponseBytes, .tls = settings_.tls}),
        spool_(
            {.thread_name = "flare-otlp",
             .capacity = settings_.queue_size,
             .batch = settings_.batch_size,
             .delay = settings_.delay},
            [this](std::span<std::string> spans, uint64_t dropped) { Deliver(spans, dropped); }) {
    FLARE_LOG_INFO("Spans are exported to {}", shown_url_);
  }

  const Sampler& sampler() const override { return settings_.sampler; }

  void Export(const Span& span) override {
    if (InForkedChild()) return;
    // Counted here, as the spool's thread may be stuck.
    if (!spool_.Add([&] { return EncodeOtlpSpan(span); })) dropped_.Add(1);
  }

  void Close() {
    closing_.count_down();
    if (spool_.Close(TimeAfter(kFlushTimeout))) return;
    controller_.StartCancel();
    spool_.Close(TimeAfter(kTimeToHeedCancellation));
  }

 private:
  void Deliver(std::span<const std::string> spans, uint64_t dropped) {
    const Untraced untraced;
    while (!spans.empty()) {
      const size_t count = SizeOfFirstBatch(spans, settings_.batch_size);
      const Outcome outcome = Send(spans.first(count));
      exported_.Add(static_cast<double>(count - outcome.lost));
      dropped_.Add(static_cast<double>(outcome.lost));
      WarnOfLoss(outcome.lost, outcome.why);
      spans = spans.subspan(count);
    }
    WarnOfLoss(dropped, "they came faster than it took them (OTEL_BSP_MAX_QUEUE_SIZE)");
  }

  Outcome Send(std::span<const std::string> batch) {
    HttpRequest request;
    request.set_method(HttpMethod::Post);
    request.headers() = settings_.headers;
    request.headers().Set("Content-Type", "application/x-protobuf");
    request.set_body(EncodeOtlpRequest(settings_.resource, batch));
    if (settings_.gzip) GzipBody(&request);

    const SteadyTime deadline = TimeAfter(settings_.batch_timeout);
    for (Backoff backoff;;) {
      controller_.SetTimeout(std::min(deadline, TimeAfter(settings_.request_timeout)));
      Outcome outcome = Judge(client_.Send(settings_.url, request, &controller_), batch.size());
      if (!outcome.retry_after || closing_.try_wait()) return outcome;
      const SteadyTime next = TimeAfter(std::max(*outcome.retry_after, backoff.Next()));
      if (next >= deadline) return outcome;
      closing_.wait_until(next);  // Closing makes it the last try.
    }
  }

  void WarnOfLoss(uint64_t spans, std::string_view why) {
    if (spans == 0 || ReadSteadyClock() < quiet_until_) return;
    quiet_until_ = TimeAfter(kTimeBetweenWarnings);
    FLARE_LOG_WARNING("Dropped {} spans for the collector at {}: {}", spans, shown_url_,
                      MaskSecrets(why));
  }

  const OtlpSettings settings_;
  const std::string shown_url_;
  const HttpClient client_;
  RpcClientController controller_;
  fiber::Latch closing_{1};
  SteadyTime quiet_until_;
  Counter exported_{"flare_spans_exported_total", "Spans that the collector has accepted."};
  Counter dropped_{"flare_spans_dropped_total", "Spans that did not reach the collector."};
  Spool spool_;  // Last, as its thread uses the rest.
};

OtlpExport::OtlpExport() {
  std::vector<std::string> warnings;
  std::optional<OtlpSettings> settings = ParseOtlpSettings(ReadOtelVariables(), &warnings);
  for (const std::string& warning : warnings) FLARE_LOG_WARNING("{}", warning);
  if (!settings) return;
  const auto exporter = std::make_shared<OtlpExporter>(std::move(*settings));
  Abandon(exporter);
  exporter_ = exporter.get();
  SetSpanExporter(exporter_);
}

OtlpExport::~OtlpExport() {
  if (!exporter_ || InForkedChild()) return;
  EndOwnTrace();
  SetSpanExporter(nullptr);
  exporter_->Close();
}

}  // namespace flare::internal
