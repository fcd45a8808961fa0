// Token authentication: an interceptor adds a token to each call, and the server's authenticator
// checks it. This program is its own client. A real one would use TLS, as metadata is not secret
// without it.
#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "echo.flare.pb.h"
#include "flare/init.h"
#include "flare/rpc/authenticator.h"
#include "flare/rpc/interceptor.h"
#include "flare/rpc/server.h"

namespace example {

// Takes as long wherever the two differ, so that timing gives no token away.
bool IsSame(std::string_view given, std::string_view secret) {
  if (given.size() != secret.size()) return false;
  unsigned difference = 0;
  for (size_t i = 0; i != secret.size(); ++i) difference |= given[i] ^ secret[i];
  return difference == 0;
}

class RequireToken : public flare::Authenticator {
  flare::Expected<std::string> Authenticate(const Call& call) override {
    const auto given = call.metadata.TryGet("authorization");
    if (given && IsSame(*given, "Bearer open-sesame")) return "the gatekeeper";
    call.controller->SetResponseMetadata("WWW-Authenticate", "Bearer");
    return flare::Status(flare::rpc::STATUS_UNAUTHENTICATED, "the call needs a valid token");
  }
};

class AddToken : public flare::ClientInterceptor {
 public:
  explicit AddToken(std::string token) : token_(std::move(token)) {}

 private:
  flare::Status OnCallStart(const google::protobuf::MethodDescriptor& /*method*/,
                            flare::RpcClientController* controller) override {
    controller->SetRequestMetadata("authorization", "Bearer " + token_);
    return {};
  }

  const std::string token_;
};

class Doorman : public protobuf_echo::SyncEchoService {
  void Echo(const protobuf_echo::EchoRequest& /*request*/, protobuf_echo::EchoResponse* response,
            flare::RpcServerController* controller) override {
    response->set_body(fmt::format("welcome, {}", controller->GetPrincipal()));
  }
};

std::string Knock(const std::string& uri, const std::string& token) {
  flare::RpcChannel::Options options;
  options.interceptors.push_back(std::make_shared<AddToken>(token));
  flare::RpcChannel channel;
  channel.Open(uri, options);
  const auto reply = protobuf_echo::EchoService_SyncStub(&channel).Echo({});
  return reply ? reply->body() : reply.error().ToString();
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::Server server;
  server.SetAuthenticator(std::make_unique<RequireToken>());
  server.AddService(std::make_unique<Doorman>());
  const flare::Endpoint address = server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0));
  if (!server.Start()) return 1;

  for (const char* scheme : {"flare", "http+json"}) {
    for (const char* token : {"open-sesame", "a-guess"}) {
      const std::string uri = fmt::format("{}://{}", scheme, address.ToString());
      fmt::print("{} with {}: {}\n", scheme, token, Knock(uri, token));
    }
  }
  return 0;
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
