// A server of every kind of call, for tests of streams and of what travels with a call.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "flare/fiber/latch.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/streams.flare.pb.h"

namespace flare::test {

using Request = flare::testing::EchoRequest;
using Response = flare::testing::EchoResponse;
using Stub = flare::testing::EchoService_SyncStub;
using Reader = StreamReader<Request>;
using Writer = StreamWriter<Response>;
using Strings = std::vector<std::string>;

template <class Message = Request>
Message Saying(std::string body) {
  Message message;
  message.set_body(std::move(body));
  return message;
}

template <class Message>
Strings ReadAll(StreamReader<Message>& reader) {
  Strings bodies;
  while (const auto message = reader.Read()) bodies.push_back(message->body());
  return bodies;
}

// Something that happens once, on any fiber or thread.
class Event {
 public:
  void Happen() { latch_.count_down(); }
  [[nodiscard]] bool Await() { return latch_.wait_for(kPatience); }

 private:
  fiber::Latch latch_{1};
};

// Behaves like the server of the captured vectors, until a test gives it something else to do.
class StreamService : public flare::testing::SyncEchoService {
 public:
  std::function<void(const Request&, Response*, RpcServerController*)> unary =
      [](const Request& request, Response* response, auto*) { response->set_body(request.body()); };

  // Sends each character, but '!' fails, '$' makes the next the last, '_' is empty and '.' nothing.
  std::function<void(const Request&, Writer&, RpcServerController*)> download =
      [](const Request& request, Writer& writer, RpcServerController* controller) {
        bool last = false;
        for (const char c : request.body()) {
          if (c == '!') controller->SetFailed(12345, "boom");
          last |= c == '$';
          if (c == '!' || c == '$' || c == '.') continue;
          const auto message = Saying<Response>(c == '_' ? "" : std::string(1, c));
          last ? writer.WriteLast(message) : writer.Write(message);
        }
      };

  std::function<void(Reader&, Response*, RpcServerController*)> upload =
      [](Reader& reader, Response* response, RpcServerController* controller) {
        for (const std::string& body : ReadAll(reader)) response->mutable_body()->append(body);
        if (response->body().ends_with('!')) controller->SetFailed(12345, "boom");
      };

  std::function<void(Reader&, Writer&, RpcServerController*)> both = [](Reader& reader,
                                                                        Writer& writer, auto*) {
    while (const auto message = reader.Read()) writer.Write(Saying<Response>(message->body()));
  };

 private:
  void Echo(const Request& request, Response* response, RpcServerController* controller) override {
    unary(request, response, controller);
  }
  void EchoStreamResponse(const Request& request, Writer writer,
                          RpcServerController* controller) override {
    download(request, writer, controller);
  }
  void EchoStreamRequest(Reader reader, Response* response,
                         RpcServerController* controller) override {
    upload(reader, response, controller);
  }
  void EchoStreamBoth(Reader reader, Writer writer, RpcServerController* controller) override {
    both(reader, writer, controller);
  }
};

// Set it up, and then Start it. Declare it after all that its handlers use.
class StreamServer {
 public:
  explicit StreamServer(Server::Options options = {}) : server(std::move(options)) {
    server.AddService(&service);
  }

  // Returns its URI.
  std::string Start(const std::string& scheme = "flare") {
    address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_TRUE(server.Start());
    return scheme + "://" + address.ToString();
  }

  StreamService service;
  Server server;
  Endpoint address;
};

}  // namespace flare::test
