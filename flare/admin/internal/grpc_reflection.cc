#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "flare/admin/internal/builtin_pages.h"
#include "flare/rpc/internal/generated.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/grpc/reflection.pb.h"
#include "flare/rpc/protocol/internal/grpc/services.h"

namespace flare::internal {
namespace {

namespace pb = google::protobuf;
using Request = reflection::ServerReflectionRequest;
using Response = reflection::ServerReflectionResponse;
using Files = std::set<const pb::FileDescriptor*>;

// gRPC's codes.
constexpr int kInvalidArgument = 3;
constexpr int kNotFound = 5;

// Adds `file` and all that it imports to `seen`, and returns those that are new, itself first.
std::vector<const pb::FileDescriptor*> AddWithImports(const pb::FileDescriptor* file, Files* seen) {
  std::vector<const pb::FileDescriptor*> found = {file};
  seen->insert(file);
  for (size_t next = 0; next != found.size(); ++next) {
    for (int i = 0; i != found[next]->dependency_count(); ++i) {
      const pb::FileDescriptor* imported = found[next]->dependency(i);
      if (seen->insert(imported).second) found.push_back(imported);
    }
  }
  return found;
}

// Answers the questions of one stream.
class Conversation {
 public:
  explicit Conversation(const MethodTable& methods) : methods_(methods) {
    for (const pb::ServiceDescriptor* service : methods.services()) {
      AddWithImports(service->file(), &served_);
      pools_.insert(service->file()->pool());
    }
  }

  Response Answer(const Request& request) {
    Response response;
    response.set_valid_host(request.host());
    *response.mutable_original_request() = request;
    if (request.message_request_case() == Request::MESSAGE_REQUEST_NOT_SET) {
      SetError(kInvalidArgument, "the request asks for nothing", &response);
    } else if (request.has_list_services()) {
      for (const pb::ServiceDescriptor* service : methods_.services()) {
        response.mutable_list_services_response()->add_service()->set_name(
            std::string(service->full_name()));
      }
    } else if (!Find(request, &response)) {
      SetError(kNotFound, "the services of this server define nothing of that name", &response);
    }
    return response;
  }

 private:
  static void SetError(int code, const char* text, Response* response) {
    response->mutable_error_response()->set_error_code(code);
    response->mutable_error_response()->set_error_message(text);
  }

  bool Find(const Request& request, Response* response) {
    for (const pb::DescriptorPool* pool : pools_) {
      const pb::FileDescriptor* file = FindFile(*pool, request);
      if (!served_.contains(file)) continue;
      if (request.has_all_extension_numbers_of_type()) {
        ListExtensions(*pool, request.all_extension_numbers_of_type(), response);
        return true;
      }
      for (const pb::FileDescriptor* unsent : AddWithImports(file, &sent_)) {
        pb::FileDescriptorProto proto;
        unsent->CopyTo(&proto);
        unsent->CopyJsonNameTo(&proto);
        response->mutable_file_descriptor_response()->add_file_descriptor_proto(
            proto.SerializeAsString());
      }
      return true;
    }
    return false;
  }

  static const pb::FileDescriptor* FindFile(const pb::DescriptorPool& pool,
                                            const Request& request) {
    if (request.has_file_by_filename()) return pool.FindFileByName(request.file_by_filename());
    if (request.has_file_containing_symbol())
      return pool.FindFileContainingSymbol(request.file_containing_symbol());
    if (request.has_all_extension_numbers_of_type()) {
      const pb::Descriptor* type =
          pool.FindMessageTypeByName(request.all_extension_numbers_of_type());
      return type ? type->file() : nullptr;
    }
    const reflection::ExtensionRequest& wanted = request.file_containing_extension();
    const pb::Descriptor* type = pool.FindMessageTypeByName(wanted.containing_type());
    const pb::FieldDescriptor* field =
        type ? pool.FindExtensionByNumber(type, wanted.extension_number()) : nullptr;
    return field ? field->file() : nullptr;
  }

  void ListExtensions(const pb::DescriptorPool& pool, const std::string& type,
                      Response* response) const {
    std::vector<const pb::FieldDescriptor*> fields;
    pool.FindAllExtensions(pool.FindMessageTypeByName(type), &fields);
    reflection::ExtensionNumberResponse* numbers =
        response->mutable_all_extension_numbers_response();
    numbers->set_base_type_name(type);
    for (const pb::FieldDescriptor* field : fields) {
      if (served_.contains(field->file())) numbers->add_extension_number(field->number());
    }
  }

  const MethodTable& methods_;
  std::set<const pb::DescriptorPool*> pools_;
  Files served_;
  Files sent_;
};

class Reflection final : public Service {
 public:
  Reflection(const pb::ServiceDescriptor* descriptor, const MethodTable& methods)
      : descriptor_(descriptor), methods_(methods) {}

  const pb::ServiceDescriptor* GetDescriptor() const override { return descriptor_; }
  void CallMethod(int /*method_index*/, ServerCall& call) override {
    ServeStream(this, &Reflection::Converse, call);
  }

 private:
  void Converse(StreamReader<Request> reader, StreamWriter<Response> writer,
                RpcServerController* /*controller*/) {
    Conversation conversation(methods_);
    while (const std::optional<Request> request = reader.Read()) {
      if (!writer.Write(conversation.Answer(*request))) return;
    }
  }

  const pb::ServiceDescriptor* const descriptor_;
  const MethodTable& methods_;
};

}  // namespace

void AddGrpcReflection(ServerCore& server) {
  for (const pb::ServiceDescriptor* descriptor : GrpcReflectionServices()) {
    auto service = std::make_shared<Reflection>(descriptor, server.methods());
    server.methods().AddBuiltin(service.get());
    server.Own(std::move(service));
  }
}

}  // namespace flare::internal
