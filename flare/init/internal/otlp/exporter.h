#pragma once

namespace flare::internal {

class OtlpExporter;

// While it lives, spans go to the collector that the OTEL_* variables name, if they name one. It
// needs the runtime. Its destructor ends the caller's own trace, and sends the spans that wait,
// unless that takes over two seconds.
class OtlpExport {
 public:
  OtlpExport();
  ~OtlpExport();
  OtlpExport(const OtlpExport&) = delete;
  OtlpExport& operator=(const OtlpExport&) = delete;

 private:
  OtlpExporter* exporter_ = nullptr;  // It is never destroyed.
};

}  // namespace flare::internal
