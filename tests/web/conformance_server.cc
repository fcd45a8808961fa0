// The server under test for Connect's conformance suite: see tools/checks/connect_conformance. Each
// request says how to answer it, and the answer tells what the server has seen.
//
//   web_conformance_server FOLDER   keeps its certificates there
#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <utility>

#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "flare/rpc/server.h"
#include "tests/web/conformance.flare.pb.h"

namespace connectrpc::conformance::v1 {
namespace {

using Controller = flare::RpcServerController;
using RequestInfo = ConformancePayload::RequestInfo;

RequestInfo Describe(const Controller& controller) {
  RequestInfo info;
  std::map<std::string_view, Header*> headers;
  for (const auto& [name, value] : controller.GetRequestMetadata().http_fields()) {
    Header*& header = headers[name];
    if (!header) header = info.add_request_headers();
    header->set_name(std::string(name));
    header->add_value(std::string(value));
  }
  if (const auto deadline = controller.GetTimeout()) {
    info.set_timeout_ms((*deadline - controller.GetTimestampReceived()) /
                        std::chrono::milliseconds(1));
  }
  return info;
}

// The suite has its values as they travel, and a handler sets one for each name.
std::string ValueOf(const Header& header) {
  flare::Metadata decoded;
  const std::string joined = fmt::format("{}", fmt::join(header.value(), ", "));
  if (!decoded.AppendHttpField(header.name(), joined).ok()) return "";
  return std::string(decoded.TryGet(header.name()).value_or(""));
}

void SetMetadata(const auto& definition, Controller* controller) {
  controller->SetCompressionAlgorithm(controller->GetPreferredCompressionAlgorithm());
  for (const Header& header : definition.response_headers()) {
    controller->SetResponseMetadata(header.name(), ValueOf(header));
  }
  for (const Header& header : definition.response_trailers()) {
    controller->SetResponseTrailer(header.name(), ValueOf(header));
  }
}

// `info` is null if a response has had it.
void FailAsAsked(const auto& definition, const RequestInfo* info, Controller* controller) {
  if (!definition.has_error()) return;
  const Error& error = definition.error();
  flare::Status failure(flare::internal::CodeOfGoogle(error.code()), error.message());
  for (const auto& detail : error.details()) {
    failure.AddDetail(flare::Status::Detail{detail.type_url(), detail.value()});
  }
  if (info) failure.AddDetail(*info);
  controller->SetFailed(std::move(failure));
}

void Delay(const auto& definition) {
  flare::this_fiber::SleepFor(std::chrono::milliseconds(definition.response_delay_ms()));
}

void AnswerOnce(const UnaryResponseDefinition& definition, const RequestInfo& info,
                Response* response, Controller* controller) {
  SetMetadata(definition, controller);
  Delay(definition);
  response->mutable_payload()->set_data(definition.response_data());
  *response->mutable_payload()->mutable_request_info() = info;
  FailAsAsked(definition, &info, controller);
}

// Sends the responses of a definition. Each tells of the requests since the one before.
class Script {
 public:
  Script(StreamResponseDefinition definition, flare::StreamWriter<Response> writer,
         Controller* controller)
      : definition_(std::move(definition)),
        writer_(std::move(writer)),
        controller_(controller),
        info_(Describe(*controller)) {
    SetMetadata(definition_, controller);
  }

  void Note(const google::protobuf::Message& request) {
    (void)info_.add_requests()->PackFrom(request);
  }

  bool SendNext() {
    if (sent_ == definition_.response_data_size()) return false;
    Response response;
    response.mutable_payload()->set_data(definition_.response_data(sent_++));
    if (info_.requests_size() != 0) {
      *response.mutable_payload()->mutable_request_info() = std::exchange(info_, {});
    }
    Delay(definition_);
    return writer_.Write(response);
  }

  void Finish() {
    while (SendNext()) {
    }
    FailAsAsked(definition_, sent_ == 0 ? &info_ : nullptr, controller_);
  }

 private:
  const StreamResponseDefinition definition_;
  flare::StreamWriter<Response> writer_;
  Controller* const controller_;
  RequestInfo info_;
  int sent_ = 0;
};

class Service final : public SyncConformanceService {
  static void AnswerUnary(const auto& request, Response* response, Controller* controller) {
    RequestInfo info = Describe(*controller);
    (void)info.add_requests()->PackFrom(request);
    AnswerOnce(request.response_definition(), info, response, controller);
  }

  void Unary(const UnaryRequest& request, Response* response, Controller* controller) override {
    AnswerUnary(request, response, controller);
  }

  void IdempotentUnary(const IdempotentUnaryRequest& request, Response* response,
                       Controller* controller) override {
    AnswerUnary(request, response, controller);
  }

  void ClientStream(flare::StreamReader<ClientStreamRequest> reader, Response* response,
                    Controller* controller) override {
    RequestInfo info = Describe(*controller);
    UnaryResponseDefinition definition;
    while (const auto request = reader.Read()) {
      if (info.requests_size() == 0) definition = request->response_definition();
      (void)info.add_requests()->PackFrom(*request);
    }
    if (reader.status().ok()) AnswerOnce(definition, info, response, controller);
  }

  void ServerStream(const ServerStreamRequest& request, flare::StreamWriter<Response> writer,
                    Controller* controller) override {
    Script script(request.response_definition(), std::move(writer), controller);
    script.Note(request);
    script.Finish();
  }

  void BidiStream(flare::StreamReader<BidiStreamRequest> reader,
                  flare::StreamWriter<Response> writer, Controller* controller) override {
    auto request = reader.Read();
    if (!request) return;
    const bool full_duplex = request->full_duplex();
    Script script(request->response_definition(), std::move(writer), controller);
    for (; request; request = reader.Read()) {
      script.Note(*request);
      if (full_duplex && !script.SendNext()) break;
    }
    if (reader.status().ok()) script.Finish();
  }
};

// On the standard streams, a message follows its size.
bool ReadMessage(google::protobuf::Message* message) {
  uint32_t size = 0;
  std::cin.read(reinterpret_cast<char*>(&size), sizeof(size));
  std::string bytes(ntohl(size), 0);
  return std::cin.read(bytes.data(), std::ssize(bytes)) && message->ParseFromString(bytes);
}

void WriteMessage(const google::protobuf::Message& message) {
  const uint32_t size = htonl(message.ByteSizeLong());
  std::cout.write(reinterpret_cast<const char*>(&size), sizeof(size));
  std::cout << message.SerializeAsString() << std::flush;
}

int Serve(int argc, char** argv) {
  ServerCompatRequest wanted;
  if (argc != 2 || !ReadMessage(&wanted)) return 2;
  const auto save = [&](const char* name, const std::string& pem) {
    const std::string path = fmt::format("{}/{}.{}", argv[1], getpid(), name);
    std::ofstream(path) << pem;
    return pem.empty() ? std::string() : path;
  };
  flare::Server::Options options;
  options.shed_after = {};  // The suite's many calls at once may well overload a slow machine.
  if (wanted.message_receive_limit() != 0) {
    options.maximum_packet_size = wanted.message_receive_limit();
  }
  flare::Server server(options);
  server.AddService(std::make_unique<Service>());
  const flare::Endpoint any = flare::EndpointFromIpv4("127.0.0.1", 0);
  const flare::Endpoint address =
      wanted.use_tls()
          ? server.ListenOn(any, {.certificate_file = save("cert", wanted.server_creds().cert()),
                                  .private_key_file = save("key", wanted.server_creds().key()),
                                  .client_ca_file = save("ca", wanted.client_tls_cert())})
          : server.ListenOn(any);
  if (!server.Start()) return 1;
  ServerCompatResponse started;
  started.set_host("127.0.0.1");
  started.set_port(address.Port());
  if (wanted.use_tls()) started.set_pem_cert(wanted.server_creds().cert());
  WriteMessage(started);
  flare::WaitForQuitSignal();
  return 0;
}

}  // namespace
}  // namespace connectrpc::conformance::v1

int main(int argc, char** argv) {
  return flare::Start(argc, argv, connectrpc::conformance::v1::Serve);
}
