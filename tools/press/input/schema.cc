#include "tools/press/input/schema.h"

#include <google/protobuf/compiler/importer.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/descriptor_database.h>
#include <google/protobuf/dynamic_message.h>

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "echo.pb.h"
#include "flare/rpc/naming/internal/uri.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/rpc_options.pb.h"
#include "tools/press/input/file.h"
#include "tools/press/input/reflection_client.h"
#include "tools/press/text.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;

// Later errors mostly follow from the first.
class FirstProtoError : public pb::compiler::MultiFileErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(absl::string_view file, int line, int /*column*/,
                   absl::string_view text) override {
#else
  void AddError(const std::string& file, int line, int /*column*/,
                const std::string& text) override {
#endif
    if (!first.empty()) return;
    first = fmt::format("{}{}: {}", std::string(file), line < 0 ? "" : fmt::format(":{}", line + 1),
                        std::string(text));
    first_file = file;
  }

  std::string first;
  std::string first_file;
};

std::filesystem::path Absolute(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

}  // namespace

// A file is looked for on disk, then in the descriptor sets or what the server sent, then among
// those built in.
struct Schema::Files {
  Files() {
    on_disk.RecordErrorsTo(&error);
    // Nothing else need name flare's options, and the linker would leave their file out.
    pb::LinkExtensionReflection(flare::max_queueing_delay_ms);
  }

  FirstProtoError error;
  pb::SimpleDescriptorDatabase from_sets;
  pb::DescriptorPoolDatabase built_in{*pb::DescriptorPool::generated_pool()};
  pb::MergedDescriptorDatabase compiled{&from_sets, &built_in};
  pb::compiler::DiskSourceTree tree;
  pb::compiler::SourceTreeDescriptorDatabase on_disk{&tree, &compiled};
  pb::DescriptorPool pool{&on_disk, on_disk.GetValidationErrorCollector()};
  pb::DynamicMessageFactory factory;
};

Schema::Schema() : files_(std::make_unique<Files>()) {}
Schema::~Schema() = default;

Expected<std::unique_ptr<Schema>> Schema::Load(const Sources& sources) {
  std::unique_ptr<Schema> schema(new Schema);
  pb::compiler::DiskSourceTree& tree = schema->files_->tree;
  for (const std::string& folder : sources.proto_path) tree.MapPath("", Absolute(folder).string());
  if (!sources.protos.empty()) tree.MapPath("", Absolute(".").string());
  for (const std::string& proto : sources.protos) {
    tree.MapPath("", Absolute(proto).parent_path().string());
  }
  for (const std::string& path : sources.descriptor_sets) {
    if (Status status = schema->AddDescriptorSet(path); !status.ok()) return status;
  }
  for (const std::string& path : sources.protos) {
    if (Status status = schema->AddProto(path); !status.ok()) return status;
  }
  if (!sources.protos.empty() || !sources.descriptor_sets.empty()) return schema;

  const Status reflected = schema->AddReflected(sources);
  if (reflected.ok()) return schema;
  schema.reset(new Schema);
  schema->origin_ = "built into press";
  schema->remark_ = fmt::format(". Give --proto or --descriptor_set, as gRPC reflection failed: {}",
                                reflected.message());
  schema->AddMethodsOf(*example::protobuf_echo::EchoRequest::descriptor()->file()->service(0));
  return schema;
}

Status Schema::AddReflected(const Sources& sources) {
  const auto uri = internal::ParseUri(sources.server_uri);
  if (!uri) return uri.error();
  RpcChannel channel;
  if (!channel.Open(fmt::format("grpc{}://{}", uri->tls ? "+tls" : "", uri->target),
                    {.override_nslb = sources.override_nslb})) {
    return channel.GetOpenStatus();
  }
  const auto services = FetchServices(channel);
  if (!services) return services.error();
  if (Status status = AddFiles(services->files); !status.ok()) return status;

  // One service whose files do not compile is no reason to refuse the others.
  for (const pb::FileDescriptorProto& file : services->files.file()) {
    std::ignore = files_->pool.FindFileByName(file.name());
  }
  for (const std::string& name : services->names) {
    if (const auto* service = files_->pool.FindServiceByName(name)) AddMethodsOf(*service);
  }
  origin_ = "in the server's reflection";
  const std::string flaw =
      services->left_out.ok() ? files_->error.first : std::string(services->left_out.message());
  if (!flaw.empty()) remark_ = ". It does not describe all of its services: " + flaw;
  return {};
}

Status Schema::AddFiles(const pb::FileDescriptorSet& set) {
  for (const pb::FileDescriptorProto& file : set.file()) {
    pb::FileDescriptorProto known;
    if (!files_->from_sets.FindFileByName(file.name(), &known) && !files_->from_sets.Add(file)) {
      return Refusal("{} defines a name that another file has", file.name());
    }
  }
  return {};
}

Status Schema::AddDescriptorSet(const std::string& path) {
  const auto bytes = ReadFile(path);
  if (!bytes) return bytes.error();
  pb::FileDescriptorSet set;
  if (!set.ParseFromString(*bytes) || set.file().empty()) {
    return Refusal("{} is not a descriptor set; make one with protoc --include_imports -o", path);
  }
  if (Status status = AddFiles(set); !status.ok()) return Refusal("{}: {}", path, status.message());
  for (const pb::FileDescriptorProto& file : set.file()) {
    if (Status status = AddMethodsOf(file.name()); !status.ok()) {
      return Refusal("{}: {} (was it made with --include_imports?)", path, status.message());
    }
  }
  return {};
}

Status Schema::AddProto(const std::string& path) {
  using Tree = pb::compiler::DiskSourceTree;
  std::string name;
  std::string shadow;
  switch (files_->tree.DiskFileToVirtualFile(Absolute(path).string(), &name, &shadow)) {
    case Tree::SUCCESS:
      return AddMethodsOf(name);
    case Tree::SHADOWED:
      return Refusal("{} is hidden by {}, which has the same import name", path, shadow);
    default:
      // As with protoc, it may be the name of a file below --proto_path.
      if (files_->tree.VirtualFileToDiskFile(path, nullptr)) return AddMethodsOf(path);
      return Refusal("cannot read {}", path);
  }
}

Status Schema::AddMethodsOf(const std::string& file_name) {
  const pb::FileDescriptor* file = files_->pool.FindFileByName(file_name);
  if (file == nullptr) {
    const FirstProtoError& error = files_->error;
    pb::FileDescriptorProto compiled;
    const bool exists = files_->tree.VirtualFileToDiskFile(error.first_file, nullptr) ||
                        files_->compiled.FindFileByName(error.first_file, &compiled);
    return Refusal("{}{}", error.first,
                   exists ? "" : " Name the root of imports with --proto_path.");
  }
  for (int i = 0; i < file->service_count(); ++i) AddMethodsOf(*file->service(i));
  return {};
}

void Schema::AddMethodsOf(const pb::ServiceDescriptor& service) {
  if (service.method_count() == 0 || std::ranges::count(methods_, service.method(0)) > 0) return;
  for (int i = 0; i < service.method_count(); ++i) methods_.push_back(service.method(i));
}

Expected<const pb::MethodDescriptor*> Schema::FindMethod(std::string_view name) const {
  std::string dotted(name);
  std::ranges::replace(dotted, '/', '.');
  if (dotted.starts_with('.')) dotted.erase(0, 1);

  const pb::MethodDescriptor* found = nullptr;
  std::vector<std::string> all;
  std::vector<std::string> matches;
  for (const pb::MethodDescriptor* method : methods_) {
    const std::string& full_name = all.emplace_back(method->full_name());
    if (full_name != dotted && !full_name.ends_with("." + dotted)) continue;
    found = method;
    if (full_name == dotted) matches.clear();
    matches.push_back(full_name);
    if (full_name == dotted) break;
  }
  if (found == nullptr) {
    return Refusal("there is no method \"{}\" {}; {}{}", name, origin_,
                   NearestNames(dotted, std::move(all)), remark_);
  }
  if (matches.size() > 1) {
    return Refusal("several methods are called \"{}\"; {}", name,
                   NearestNames(dotted, std::move(matches)));
  }
  if (found->client_streaming() || found->server_streaming()) {
    return Refusal("{} streams, and press makes only unary calls", matches[0]);
  }
  return found;
}

const pb::Message& Schema::Prototype(const pb::Descriptor* type) {
  return *files_->factory.GetPrototype(type);
}

}  // namespace flare::press
