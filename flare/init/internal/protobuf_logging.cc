#include <google/protobuf/stubs/common.h>

#include <string>
#include <string_view>

#include "flare/base/logging.h"
#include "flare/init/internal/logging.h"

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/internal/globals.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#else
#include <google/protobuf/stubs/logging.h>
#endif

namespace flare::internal {
namespace {

void LogForProtobuf(bool fatal, std::string_view message) {
  if (fatal) FLARE_LOG_FATAL("protobuf: {}", message);
  FLARE_LOG_WARNING_EVERY_SECOND("protobuf: {}", message);
}

}  // namespace

#if GOOGLE_PROTOBUF_VERSION >= 4022000

// These releases log through Abseil, as the program itself may. Its lines pass without a limit.
void CaptureProtobufLogging() {
  class Sink final : public absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      const std::string_view file(entry.source_filename().data(), entry.source_filename().size());
      const std::string_view text(entry.text_message().data(), entry.text_message().size());
      const auto severity = static_cast<Severity>(entry.log_severity());
      if (file.find("google/protobuf/") != std::string_view::npos ||
          file.ends_with("wire_format_lite.cc")) {
        return LogForProtobuf(severity == Severity::kFatal, text);
      }
      Log(severity, {std::string(file).c_str(), entry.source_line()}, "{}", text);
    }
  };
  // A program that has set Abseil's logging up keeps what it chose.
  if (absl::log_internal::IsInitialized()) return;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(new Sink);
}

#else

void CaptureProtobufLogging() {
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel level, const char* /*file*/,
                                     int /*line*/, const std::string& message) {
    LogForProtobuf(level == google::protobuf::LOGLEVEL_FATAL, message);
  });
}

#endif

}  // namespace flare::internal
