#include "tools/press/input/reflection_client.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>

#include <chrono>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "flare/rpc/internal/generated.h"
#include "flare/rpc/protocol/internal/grpc/reflection.pb.h"
#include "flare/rpc/protocol/internal/grpc/services.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;
using Request = internal::reflection::ServerReflectionRequest;
using Response = internal::reflection::ServerReflectionResponse;

constexpr std::chrono::seconds kTimeout{10};
constexpr int kMaxImportDepth = 100;    // Far beyond any real schema, and within a fiber's stack.
constexpr size_t kMaxBytes = 64 << 20;  // Likewise far beyond.

// One stream, on which a server sends each file at most once.
class Inquiry {
 public:
  Inquiry(RpcChannel& channel, const pb::ServiceDescriptor* service,
          RpcClientController* controller)
      : stream_(internal::CallStream<Request, Response>(internal::Stub(&channel),
                                                        service->method(0), controller)) {}

  Expected<ReflectedServices, Status> DescribeServices() {
    Request request;
    request.set_list_services("");
    const auto response = Ask(request);
    if (!response) return response.error();
    ReflectedServices services;
    for (const auto& service : response->list_services_response().service()) {
      const Status status = CollectSymbol(service.name());
      if (status.ok()) {
        services.names.push_back(service.name());
      } else if (status.code() != rpc::STATUS_NOT_FOUND) {
        return status;
      } else if (services.left_out.ok()) {
        services.left_out =
            Status(status.code(), fmt::format("{}: {}", service.name(), status.message()));
      }
    }
    services.files = Finish();
    return services;
  }

 private:
  pb::FileDescriptorSet Finish() {
    stream_.second.Close();
    stream_.first.Read();  // So that the call ends, and is not cancelled.
    return std::move(ordered_);
  }

  Expected<Response, Status> Ask(const Request& request) {
    stream_.second.Write(request);
    std::optional<Response> response = stream_.first.Read();
    if (Status status = stream_.first.status(); !response && !status.ok()) return status;
    if (!response) {
      return Status(rpc::STATUS_MALFORMED_DATA, "the server's reflection ends with no answer");
    }
    if (response->has_error_response()) {
      return Status(rpc::STATUS_NOT_FOUND, response->error_response().error_message());
    }
    return std::move(*response);
  }

  Status CollectSymbol(std::string_view symbol) {
    Request request;
    request.set_file_containing_symbol(std::string(symbol));
    Status status = AskForFiles(request);
    while (status.ok() && !received_.empty())
      status = Collect(std::string(received_.begin()->first), 0);
    received_.clear();  // What a failure leaves must not fail the next symbol too.
    return status;
  }

  Status AskForFiles(const Request& request) {
    const auto response = Ask(request);
    if (!response) return response.error();
    if (response->file_descriptor_response().file_descriptor_proto().empty()) {
      return Status(rpc::STATUS_MALFORMED_DATA, "the server's reflection answers with no file");
    }
    for (const std::string& bytes : response->file_descriptor_response().file_descriptor_proto()) {
      pb::FileDescriptorProto file;
      if (!file.ParseFromString(bytes))
        return Status(rpc::STATUS_PARSE_RESPONSE,
                      "cannot parse a descriptor from the server's reflection");
      if (collected_.contains(file.name()) || received_.contains(file.name())) continue;
      kept_bytes_ += bytes.size();
      if (kept_bytes_ > kMaxBytes) {
        return Status(rpc::STATUS_MALFORMED_DATA,
                      fmt::format("the server's descriptors are over {} bytes", kMaxBytes));
      }
      received_[file.name()] = file;
    }
    return {};
  }

  Status Collect(const std::string& name, int depth) {
    if (collected_.contains(name)) return {};
    if (!received_.contains(name)) {
      Request request;
      request.set_file_by_filename(name);
      if (Status status = AskForFiles(request); !status.ok()) {
        return Status(status.code(), fmt::format("{}: {}", name, status.message()));
      }
    }
    const auto file = received_.extract(name);
    if (!file || depth > kMaxImportDepth) {
      return Status(
          rpc::STATUS_MALFORMED_DATA,
          fmt::format("{} is missing from the server's reflection, or imported over {} deep", name,
                      kMaxImportDepth));
    }
    collected_.insert(name);  // Already, so that a cycle of imports ends.
    for (const std::string& imported : file.mapped().dependency()) {
      if (Status status = Collect(imported, depth + 1); !status.ok()) {
        collected_.erase(name);
        return status;
      }
    }
    *ordered_.add_file() = std::move(file.mapped());
    return {};
  }

  std::pair<StreamReader<Response>, StreamWriter<Request>> stream_;
  std::map<std::string, pb::FileDescriptorProto> received_;
  std::set<std::string> collected_;
  pb::FileDescriptorSet ordered_;
  size_t kept_bytes_ = 0;
};

}  // namespace

// Tries each version of the protocol, until the server knows one.
Expected<ReflectedServices, Status> FetchServices(RpcChannel& channel,
                                                  RpcClientController& controller) {
  controller.SetTimeout(ReadSteadyClock() + kTimeout);
  for (const pb::ServiceDescriptor* service : internal::GrpcReflectionServices()) {
    auto answer = Inquiry(channel, service, &controller).DescribeServices();
    if (answer) return answer;
    if (answer.error().code() == rpc::STATUS_TIMEOUT) {
      return Status(rpc::STATUS_TIMEOUT, fmt::format("no answer within {} s", kTimeout.count()));
    }
    if (answer.error().code() != rpc::STATUS_METHOD_NOT_FOUND) return answer;
  }
  return Status(rpc::STATUS_METHOD_NOT_FOUND, "the server has no reflection service");
}

}  // namespace flare::press
