// What the exporter reads and writes. The input is lines of NAME=value, for the OTEL_* variables:
// settings that come of them are usable, and any text makes a span and a request that parse.

#include <google/protobuf/unknown_field_set.h>

#include <string>
#include <vector>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/init/internal/otlp/messages.h"
#include "flare/init/internal/otlp/settings.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {

void Fuzz(std::string_view input) {
  FLARE_CHECK_LE(internal::DecodeOtlpResponse(input).why.size(), input.size());

  internal::TextByName variables;
  std::vector<Span::Attribute> attributes = {{"error.type", true}};
  for (std::string_view line : internal::Split(input, '\n')) {
    const std::string name(internal::TakeUntil(&line, '='));
    variables[name] = line;
    attributes.push_back({name, std::string(line)});
  }
  std::vector<std::string> warnings;
  const auto settings = internal::ParseOtlpSettings(variables, &warnings);
  if (!settings) return;
  FLARE_CHECK(settings->url.starts_with("http"));
  FLARE_CHECK(settings->sampler.ratio >= 0 && settings->sampler.ratio <= 1);
  FLARE_CHECK(settings->batch_size >= 1 && settings->batch_size <= settings->queue_size);
  FLARE_CHECK(settings->delay.count() > 0 && settings->request_timeout.count() > 0);

  const TraceContext context{std::string(32, 'a'), std::string(16, 'b'), true, ""};
  const Status status(1, std::string(input));
  const std::string span = internal::EncodeOtlpSpan(
      {Span::Kind::kServer, input, input, context, context.span_id, {}, {}, status, attributes});
  google::protobuf::UnknownFieldSet fields;
  FLARE_CHECK(fields.ParseFromString(span));
  FLARE_CHECK(fields.ParseFromString(internal::EncodeOtlpRequest(settings->resource, {&span, 1})));
}

}  // namespace flare::test
