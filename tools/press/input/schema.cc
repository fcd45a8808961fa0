#include "tools/press/input/schema.h"

#include <google/protobuf/compiler/importer.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/descriptor_database.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <tuple>

#include "echo.pb.h"
#include "flare/rpc/naming/internal/uri.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/rpc_options.pb.h"
#include "tools/press/input/file.h"
#include "tools/press/input/nesting.h"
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

// Reads .proto files as press reads all others: in any encoding, and within its limits.
class CheckedTree final : public pb::compiler::SourceTree {
 public:
  explicit CheckedTree(pb::compiler::DiskSourceTree& tree) : tree_(tree) {}

#if GOOGLE_PROTOBUF_VERSION >= 4022000
  pb::io::ZeroCopyInputStream* Open(absl::string_view name) override {
#else
  pb::io::ZeroCopyInputStream* Open(const std::string& name) override {
#endif
    error_ = "File not found.";
    std::string path;
    if (!tree_.VirtualFileToDiskFile(name, &path)) return nullptr;
    auto text = ReadTextFile(path);
    const Status status = text ? CheckProtoNesting(*text) : text.error();
    error_ = status.message();
    if (!status.ok()) return nullptr;
    const std::string& kept = texts_.emplace_back(std::move(*text));
    return new pb::io::ArrayInputStream(kept.data(), static_cast<int>(kept.size()));
  }

  std::string GetLastErrorMessage() override { return error_; }

 private:
  pb::compiler::DiskSourceTree& tree_;
  std::deque<std::string> texts_;
  std::string error_;
};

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
  CheckedTree checked_tree{tree};
  pb::compiler::SourceTreeDescriptorDatabase on_disk{&checked_tree, &compiled};
  pb::DescriptorPool pool{&on_disk, on_disk.GetValidationErrorCollector()};
  pb::DynamicMessageFactory factory;
};

Schema::Schema() : files_(std::make_unique<Files>()) {}
Schema::~Schema() = default;

Expected<std::unique_ptr<Schema>> Schema::Load(const Sources& sources) {
  std::unique_ptr<Schema> schema(new Schema);
  for (const std::string& path : sources.descriptor_sets) {
    if (Status status = schema->AddDescriptorSet(path); !status.ok()) return status;
  }
  if (Status status = schema->AddProtos(sources); !status.ok()) return status;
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
  RpcClientController controller;
  Draw draw;
  std::string scratch;
  sources.metadata.SetFixed(controller);
  sources.metadata.SetVarying(draw, scratch, controller);
  const auto services = FetchServices(channel, controller);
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

Status Schema::AddProtos(const Sources& sources) {
  pb::compiler::DiskSourceTree& tree = files_->tree;
  for (const std::string& list : sources.proto_path) {
    for (const std::string_view entry : internal::Split(list, ':')) {
      std::error_code ignored;
      const size_t equals = std::filesystem::exists(entry, ignored) ? entry.npos : entry.find('=');
      const std::string prefix(equals == entry.npos ? "" : entry.substr(0, equals));
      if (!entry.empty())
        tree.MapPath(prefix, Absolute(std::string(entry.substr(equals + 1))).string());
    }
  }
  // The folders that press adds by itself must not change which files are meant.
  std::vector<std::string> names;
  for (const std::string& path : sources.protos) {
    auto name = ImportNameOf(path);
    if (!name) return name.error();
    names.push_back(std::move(*name));
  }
  if (!sources.protos.empty()) tree.MapPath("", Absolute(".").string());
  for (const std::string& path : sources.protos) {
    tree.MapPath("", Absolute(path).parent_path().string());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const auto name = names[i].empty() ? ImportNameOf(sources.protos[i]) : names[i];
    if (!name) return name.error();
    if (name->empty())
      return Refusal("cannot read {}, here or below --proto_path", sources.protos[i]);
    if (Status status = AddMethodsOf(*name); !status.ok()) return status;
  }
  return {};
}

// Empty if the folders so far do not have it.
Expected<std::string> Schema::ImportNameOf(const std::string& path) {
  using Tree = pb::compiler::DiskSourceTree;
  std::string name;
  std::string shadow;
  if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
    const auto outcome =
        files_->tree.DiskFileToVirtualFile(Absolute(path).string(), &name, &shadow);
    if (outcome == Tree::SUCCESS) return name;
    if (outcome == Tree::SHADOWED) {
      return Refusal("{} is hidden by {}, which has the same import name", path, shadow);
    }
  }
  return files_->tree.VirtualFileToDiskFile(path, nullptr) ? path : "";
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
  std::vector<std::string> names;
  names.reserve(methods_.size());
  for (const pb::MethodDescriptor* method : methods_) names.emplace_back(method->full_name());
  const auto index = FindMethodName(name, names, origin_);
  if (!index) return Refusal("{}{}", index.error().message(), remark_);
  return methods_[*index];
}

const pb::Message& Schema::Prototype(const pb::Descriptor* type) {
  return *files_->factory.GetPrototype(type);
}

}  // namespace flare::press
