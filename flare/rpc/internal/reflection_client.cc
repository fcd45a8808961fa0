#include "flare/rpc/internal/reflection_client.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>

#include <chrono>
#include <map>
#include <set>
#include <string>

#include "flare/rpc/internal/generated.h"
#include "flare/rpc/protocol/internal/grpc_reflection.pb.h"
#include "flare/rpc/protocol/internal/grpc_services.h"

namespace flare::internal {
namespace {

namespace pb = google::protobuf;
using Request = reflection::ServerReflectionRequest;
using Response = reflection::ServerReflectionResponse;

constexpr std::chrono::seconds kTimeout{10};
constexpr int kMaxImportDepth = 100;  // Far beyond any real schema, and within a fiber's stack.

// One stream, on which a server sends each file at most once.
class Inquiry {
 public:
  Inquiry(RpcChannel& channel, const pb::ServiceDescriptor* service,
          RpcClientController* controller)
      : stream_(CallStream<Request, Response>(Stub(&channel), service->method(0), controller)) {}

  Expected<pb::FileDescriptorSet, Status> Run(std::string_view symbol) {
    Request request;
    request.set_file_containing_symbol(std::string(symbol));
    Status status = Ask(request);
    while (status.ok() && !received_.empty())
      status = Collect(std::string(received_.begin()->first), 0);
    if (!status.ok()) return status;
    stream_.second.Close();
    stream_.first.Read();  // So that the call ends, and is not cancelled.
    return std::move(ordered_);
  }

 private:
  Status Ask(const Request& request) {
    stream_.second.Write(request);
    const std::optional<Response> response = stream_.first.Read();
    if (Status status = stream_.first.status(); !response && !status.ok()) return status;
    if (response && response->has_error_response()) {
      return Status(rpc::STATUS_NOT_FOUND, response->error_response().error_message());
    }
    if (!response || response->file_descriptor_response().file_descriptor_proto().empty()) {
      return Status(rpc::STATUS_MALFORMED_DATA, "the server's reflection answers with no file");
    }
    for (const std::string& bytes : response->file_descriptor_response().file_descriptor_proto()) {
      pb::FileDescriptorProto file;
      if (!file.ParseFromString(bytes))
        return Status(rpc::STATUS_PARSE_RESPONSE,
                      "cannot parse a descriptor from the server's reflection");
      if (!collected_.contains(file.name())) received_[file.name()] = file;
    }
    return {};
  }

  Status Collect(const std::string& name, int depth) {
    if (collected_.contains(name)) return {};
    if (!received_.contains(name)) {
      Request request;
      request.set_file_by_filename(name);
      if (Status status = Ask(request); !status.ok()) return status;
    }
    const auto file = received_.extract(name);
    if (!file || depth > kMaxImportDepth) {
      return Status(
          rpc::STATUS_MALFORMED_DATA,
          fmt::format("{} is missing from the server's reflection, or imported over {} deep", name,
                      kMaxImportDepth));
    }
    collected_.insert(name);
    for (const std::string& imported : file.mapped().dependency()) {
      if (Status status = Collect(imported, depth + 1); !status.ok()) return status;
    }
    *ordered_.add_file() = std::move(file.mapped());
    return {};
  }

  std::pair<StreamReader<Response>, StreamWriter<Request>> stream_;
  std::map<std::string, pb::FileDescriptorProto> received_;
  std::set<std::string> collected_;
  pb::FileDescriptorSet ordered_;
};

}  // namespace

Expected<pb::FileDescriptorSet, Status> FetchDescriptors(RpcChannel& channel,
                                                         std::string_view symbol) {
  RpcClientController controller;
  controller.SetTimeout(ReadSteadyClock() + kTimeout);
  for (const pb::ServiceDescriptor* service : GrpcReflectionServices()) {
    auto files = Inquiry(channel, service, &controller).Run(symbol);
    if (files || files.error().code() != rpc::STATUS_METHOD_NOT_FOUND) return files;
  }
  return Status(rpc::STATUS_METHOD_NOT_FOUND, "the server has no reflection service");
}

}  // namespace flare::internal
