#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tools/press/input/headers.h"
#include "tools/press/text.h"

namespace google::protobuf {
class Descriptor;
class FileDescriptorSet;
class Message;
class MethodDescriptor;
class ServiceDescriptor;
}  // namespace google::protobuf

namespace flare::press {

// Services and messages that press learns of when it starts. What it returns lives as long as it.
class Schema {
 public:
  struct Sources {
    // As protoc takes them: each a file on disk, or the name by which it would be imported.
    std::vector<std::string> protos;
    // Where imports are looked for, before the current folder and those of the `protos`. Each is
    // like protoc's: FOLDER or PREFIX=FOLDER, or several of those with colons between them.
    std::vector<std::string> proto_path;
    std::vector<std::string> descriptor_sets;
    // Without files, this server is asked by gRPC's reflection, whatever the URI's protocol.
    std::string server_uri = {};
    std::string override_nslb = {};
    RequestMetadata metadata = {};
  };

  // The files that are built into press, such as protobuf's well-known types, need not be given.
  // With neither files nor an answer from the server, it knows only the echo service.
  static Expected<std::unique_ptr<Schema>> Load(const Sources& sources);
  ~Schema();

  // Finds a method by "pkg.Service.Method" or "pkg.Service/Method", or by an end of that
  // name which only one method has.
  Expected<const google::protobuf::MethodDescriptor*> FindMethod(std::string_view name) const;

  const google::protobuf::Message& Prototype(const google::protobuf::Descriptor* type);

 private:
  struct Files;

  Schema();
  Status AddDescriptorSet(const std::string& path);
  Status AddProtos(const Sources& sources);
  Expected<std::string> ImportNameOf(const std::string& path);
  Status AddReflected(const Sources& sources);
  Status AddFiles(const google::protobuf::FileDescriptorSet& set);
  Status AddMethodsOf(const std::string& file_name);
  void AddMethodsOf(const google::protobuf::ServiceDescriptor& service);

  std::unique_ptr<Files> files_;
  std::vector<const google::protobuf::MethodDescriptor*> methods_;
  // For when a method is not found: where it was looked for, and what else the user should know.
  std::string origin_ = "in the --proto or --descriptor_set files";
  std::string remark_;
};

}  // namespace flare::press
