#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tools/press/refusal.h"

namespace google::protobuf {
class Descriptor;
class Message;
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare::press {

// Services and messages that press learns of when it starts. What it returns lives as long as it.
class Schema {
 public:
  struct Sources {
    std::vector<std::string> protos;
    // Where imports are looked for, before the current folder and those of the `protos`.
    std::vector<std::string> proto_path;
    std::vector<std::string> descriptor_sets;
  };

  // The files that are built into press, such as the echo service and protobuf's well-known types,
  // need not be given.
  static Expected<std::unique_ptr<Schema>> Load(const Sources& sources);
  ~Schema();

  // Finds a unary method by "pkg.Service.Method" or "pkg.Service/Method", or by an end of that
  // name which only one method has.
  Expected<const google::protobuf::MethodDescriptor*> FindMethod(std::string_view name) const;

  const google::protobuf::Message& Prototype(const google::protobuf::Descriptor* type);

 private:
  struct Files;

  Schema();
  Status AddDescriptorSet(const std::string& path);
  Status AddProto(const std::string& path);
  Status AddMethodsOf(const std::string& file_name);

  std::unique_ptr<Files> files_;
  std::vector<const google::protobuf::MethodDescriptor*> methods_;
};

}  // namespace flare::press
