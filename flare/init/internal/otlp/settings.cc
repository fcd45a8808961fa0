#include "flare/init/internal/otlp/settings.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string_view>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

constexpr char kGeneral[] = "OTEL_EXPORTER_OTLP_";
constexpr char kForTraces[] = "OTEL_EXPORTER_OTLP_TRACES_";

struct Variable {
  explicit operator bool() const { return !value.empty(); }
  bool Is(std::string_view word) const { return EqualsIgnoringCase(value, word); }

  std::string name;
  std::string value;
};

// "key=value,key=value", in which values are percent-encoded.
std::optional<TextByName> ParsePairs(std::string_view text) {
  TextByName pairs;
  for (std::string_view pair : Split(text, ',')) {
    if (Trim(pair).empty()) continue;
    if (pair.find('=') == std::string_view::npos) return std::nullopt;
    const std::string_view key = Trim(TakeUntil(&pair, '='));
    if (key.empty()) return std::nullopt;
    pairs[PercentDecode(key)] = PercentDecode(Trim(pair));
  }
  return pairs;
}

bool NamesHttpHost(std::string_view url) {
  if (!url.starts_with("http://") && !url.starts_with("https://")) return false;
  url.remove_prefix(url.find("//") + 2);
  return !url.empty() && url.find_first_of("/:?#") != 0;
}

// It takes each variable out as it reads it, so those that are left are not supported.
class Reader {
 public:
  Reader(TextByName variables, std::vector<std::string>* warnings)
      : variables_(std::move(variables)), warnings_(*warnings) {}

  std::optional<OtlpSettings> Read() {
    if (variables_.empty() || IsDisabled() || !ReadDestination()) return std::nullopt;
    ReadTransport();
    ReadResource();
    ReadSampler();
    ReadBatching();
    Lists(Take("OTEL_PROPAGATORS"), "tracecontext");
    for (const auto& [name, value] : variables_) {
      const bool of_another_signal = name.find("_METRIC") != std::string::npos ||
                                     name.find("_LOG") != std::string::npos ||
                                     name.starts_with("OTEL_BLRP_");
      if (!of_another_signal && !value.empty()) Warn("{} is not supported, and is ignored", name);
    }
    return std::move(settings_);
  }

 private:
  template <class... Args>
  void Warn(fmt::format_string<Args...> format, Args&&... args) {
    warnings_.push_back(fmt::format(format, std::forward<Args>(args)...));
  }

  void Ignore(const Variable& variable, std::string_view expected) {
    Warn("{}={} is ignored: it must be {}", variable.name, variable.value, expected);
  }

  Variable Take(std::string name) {
    const auto node = variables_.extract(name);
    return {std::move(name), node ? std::string(Trim(node.mapped())) : ""};
  }

  // Each of these has two names, and that for traces wins.
  Variable TakeOption(const std::string& suffix) {
    Variable general = Take(kGeneral + suffix);
    Variable specific = Take(kForTraces + suffix);
    return specific ? specific : general;
  }

  // Whether the list has `supported`. It warns of all else.
  bool Lists(const Variable& list, std::string_view supported) {
    bool found = false;
    for (const std::string_view item : Split(list.value, ',')) {
      if (EqualsIgnoringCase(Trim(item), supported)) {
        found = true;
      } else if (!Trim(item).empty()) {
        Warn("{}: \"{}\" is not supported, only {}", list.name, Trim(item), supported);
      }
    }
    return found;
  }

  TextByName Pairs(const Variable& variable) {
    std::optional<TextByName> pairs = ParsePairs(variable.value);
    if (pairs) return std::move(*pairs);
    Warn("{} is ignored: it must be like key=value,key=value", variable.name);
    return {};
  }

  std::optional<int32_t> Number(const Variable& variable, int32_t least) {
    const std::optional<int32_t> number = ParseDecimal<int32_t>(variable.value);
    if (number && *number >= least) return number;
    if (variable) Ignore(variable, fmt::format("a number from {} to {}", least, INT32_MAX));
    return std::nullopt;
  }

  // 0 stands for no limit.
  void ReadTimeout(const Variable& variable, std::chrono::milliseconds* timeout) {
    if (const auto ms = Number(variable, 0)) {
      *timeout = std::chrono::milliseconds(*ms == 0 ? INT32_MAX : *ms);
    }
  }

  bool IsDisabled() {
    const Variable disabled = Take("OTEL_SDK_DISABLED");
    if (disabled && !disabled.Is("true") && !disabled.Is("false")) {
      Ignore(disabled, "true or false");
    }
    return disabled.Is("true");
  }

  bool ReadDestination() {
    const Variable exporters = Take("OTEL_TRACES_EXPORTER");
    if (exporters.Is("none") || (exporters && !Lists(exporters, "otlp"))) return false;
    const Variable endpoint = TakeOption("ENDPOINT");
    if (!endpoint && !exporters) {
      Warn("No spans are exported, as {} is not set", endpoint.name);
      return false;
    }
    std::string& url = settings_.url = endpoint ? endpoint.value : "http://localhost:4318";
    if (!NamesHttpHost(url)) {
      Warn("No spans are exported, as {} must begin with http:// or https:// and a host",
           endpoint.name);
      return false;
    }
    if (!endpoint.name.starts_with(kForTraces)) {
      const size_t path_end = std::min(url.find('?'), url.size());
      url.insert(path_end, url[path_end - 1] == '/' ? "v1/traces" : "/v1/traces");
    }
    return true;
  }

  void ReadTransport() {
    if (const Variable protocol = TakeOption("PROTOCOL");
        protocol && !protocol.Is("http/protobuf")) {
      Warn("{}={} is not supported. Spans are sent as http/protobuf, whose usual port is 4318",
           protocol.name, protocol.value);
    }
    const Variable headers = TakeOption("HEADERS");
    for (const auto& [name, value] : Pairs(headers)) {
      if (std::ranges::all_of(name, IsTokenChar)) {
        settings_.headers.Set(name, value);
      } else {
        Warn("{}: a field is ignored, as it must be like Name=value", headers.name);
      }
    }
    const Variable compression = TakeOption("COMPRESSION");
    settings_.gzip = compression.Is("gzip");
    if (compression && !settings_.gzip && !compression.Is("none")) {
      Ignore(compression, "gzip or none");
    }
    ReadTimeout(TakeOption("TIMEOUT"), &settings_.request_timeout);
    settings_.tls.ca_file = TakeOption("CERTIFICATE").value;
    settings_.tls.certificate_file = TakeOption("CLIENT_CERTIFICATE").value;
    settings_.tls.private_key_file = TakeOption("CLIENT_KEY").value;
    TakeOption("INSECURE");  // Over HTTP, the URL says that.
  }

  void ReadResource() {
    TextByName& resource = settings_.resource = Pairs(Take("OTEL_RESOURCE_ATTRIBUTES"));
    if (const Variable name = Take("OTEL_SERVICE_NAME")) resource["service.name"] = name.value;
    resource.emplace("service.name",
                     fmt::format("unknown_service:{}", program_invocation_short_name));
    resource.emplace("telemetry.sdk.name", "flare");
    resource.emplace("telemetry.sdk.language", "cpp");
  }

  void ReadSampler() {
    constexpr std::string_view kParentBased = "parentbased_";
    const Variable sampler = Take("OTEL_TRACES_SAMPLER");
    const Variable argument = Take("OTEL_TRACES_SAMPLER_ARG");
    std::string_view rule = sampler.value;
    const bool parent_based = EqualsIgnoringCase(rule.substr(0, kParentBased.size()), kParentBased);
    if (parent_based) rule.remove_prefix(kParentBased.size());
    if (EqualsIgnoringCase(rule, "traceidratio")) {
      settings_.sampler = {.ratio = Ratio(argument), .follows_parent = parent_based};
      return;
    }
    if (const bool on = EqualsIgnoringCase(rule, "always_on");
        on || EqualsIgnoringCase(rule, "always_off")) {
      settings_.sampler = {.ratio = on ? 1.0 : 0.0, .follows_parent = parent_based};
    } else if (sampler) {
      Ignore(sampler, "always_on, always_off or traceidratio, with or without parentbased_");
    }
    if (argument) Warn("{} is ignored: {} is no traceidratio", argument.name, sampler.name);
  }

  double Ratio(const Variable& argument) {
    const std::optional<double> ratio = ParseDecimal<double>(argument.value);
    if (ratio && *ratio >= 0 && *ratio <= 1) return *ratio;
    if (argument) Ignore(argument, "a number from 0 to 1");
    return 1;
  }

  void ReadBatching() {
    if (const auto size = Number(Take("OTEL_BSP_MAX_QUEUE_SIZE"), 1)) settings_.queue_size = *size;
    if (const auto size = Number(Take("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"), 1)) {
      settings_.batch_size = *size;
    }
    settings_.batch_size = std::min(settings_.batch_size, settings_.queue_size);
    if (const auto ms = Number(Take("OTEL_BSP_SCHEDULE_DELAY"), 0)) {
      settings_.delay = std::chrono::milliseconds(std::max(*ms, 1));  // Or its thread would spin.
    }
    ReadTimeout(Take("OTEL_BSP_EXPORT_TIMEOUT"), &settings_.batch_timeout);
  }

  TextByName variables_;
  std::vector<std::string>& warnings_;
  OtlpSettings settings_;
};

}  // namespace

TextByName ReadOtelVariables() {
  TextByName variables;
  for (char** entry = environ; entry && *entry; ++entry) {
    std::string_view value = *entry;
    const std::string_view name = TakeUntil(&value, '=');
    if (name.starts_with("OTEL_") && !value.empty()) variables.emplace(name, value);
  }
  return variables;
}

std::optional<OtlpSettings> ParseOtlpSettings(TextByName variables,
                                              std::vector<std::string>* warnings) {
  return Reader(std::move(variables), warnings).Read();
}

}  // namespace flare::internal
