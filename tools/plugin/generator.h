#pragma once

#include <google/protobuf/compiler/code_generator.h>
#include <google/protobuf/stubs/common.h>

#include <cstdint>
#include <string>

namespace flare::plugin {

// Writes the C++ for the services of one .proto file. That code only names types and methods: all
// behaviour is in flare/rpc/internal/generated.h.
class Generator final : public google::protobuf::compiler::CodeGenerator {
 public:
  bool Generate(const google::protobuf::FileDescriptor* file, const std::string& parameter,
                google::protobuf::compiler::GeneratorContext* context,
                std::string* error) const override;

  // The generator never looks inside a message, so no syntax for fields can trouble it.
#if GOOGLE_PROTOBUF_VERSION >= 5027000
  uint64_t GetSupportedFeatures() const override {
    return FEATURE_PROTO3_OPTIONAL | FEATURE_SUPPORTS_EDITIONS;
  }
  google::protobuf::Edition GetMinimumEdition() const override {
    return google::protobuf::EDITION_PROTO2;
  }
  google::protobuf::Edition GetMaximumEdition() const override {
    return GOOGLE_PROTOBUF_VERSION >= 6032000 ? google::protobuf::EDITION_2024
                                              : google::protobuf::EDITION_2023;
  }
#else
  uint64_t GetSupportedFeatures() const override { return FEATURE_PROTO3_OPTIONAL; }
#endif
};

}  // namespace flare::plugin
