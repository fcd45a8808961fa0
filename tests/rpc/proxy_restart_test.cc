// Servers that restart one after the other, behind a real nginx with proxy_pass.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/nginx.h"

namespace flare::test {
namespace {

// Each kind of call sends a text, and returns the text that came back, or else why none did.
using Kind = std::string (*)(RpcChannel&, RpcClientController&, const std::string& text);

std::string Unary(RpcChannel& channel, RpcClientController& controller, const std::string& text) {
  const auto reply = Stub(&channel).Echo(Saying(text), &controller);
  return reply ? reply->body() : reply.error().ToString();
}

std::string Download(RpcChannel& channel, RpcClientController& controller,
                     const std::string& text) {
  auto reader = Stub(&channel).EchoStreamResponse(Saying(text), &controller);
  std::string whole;
  for (const std::string& part : ReadAll(reader)) whole += part;
  return reader.status().ok() ? whole : reader.status().ToString();
}

template <HttpMethod kMethod>
std::string Plain(RpcChannel& channel, RpcClientController& controller, const std::string& text) {
  HttpRequest request;
  request.set_method(kMethod);
  request.set_uri("/echo");
  request.headers().Set("X-Text", text);
  if (kMethod == HttpMethod::Post) request.set_body("a body");
  const auto response = channel.CallHttp(request, &controller);
  return response ? response->body() : response.error().ToString();
}

struct Caller {
  const char* scheme;
  const char* name;
  Kind call;
};

constexpr Caller kCallers[] = {{"http+pb", "unary", Unary},
                               {"http+pb", "stream", Download},
                               {"http+json", "unary", Unary},
                               {"http+json", "stream", Download},
                               {"http", "GET", Plain<HttpMethod::Get>},
                               {"http", "POST", Plain<HttpMethod::Post>}};

// The parameter says whether nginx keeps its connections to the servers.
class RestartsBehindNginx : public ::testing::TestWithParam<bool> {
 protected:
  RestartsBehindNginx() {
    std::string upstream;
    for (size_t i = 0; i != hosts_.size(); ++i) {
      addresses_[i] = EndpointFromIpv4(OwnLoopbackIp(), 0);
      Start(i);
      // Or nginx would shun a server for ten seconds after it has been down.
      upstream += "server " + addresses_[i].ToString() + " max_fails=0;";
    }
    Nginx::Options options{.upstream_directives = upstream};
    if (GetParam()) {
      options.upstream_directives += "keepalive 16;";
      options.directives = "proxy_http_version 1.1; proxy_set_header Connection '';";
    }
    nginx_.emplace(options);
  }

  void Restart(size_t i) {
    hosts_[i]->server.Stop();
    EXPECT_TRUE(hosts_[i]->server.Join());
    Start(i);
  }

  const Nginx& nginx() const { return *nginx_; }
  size_t runs() {
    const std::lock_guard lock(mutex_);
    return texts_.size();
  }

 private:
  void Start(size_t i) {
    StreamServer& host = hosts_[i].emplace(Server::Options{.shed_after = {}});
    host.service.unary = [this](const Request& request, Response* response, auto*) {
      response->set_body(Run(request.body()));
    };
    host.service.download = [this](const Request& request, Writer& writer, auto*) {
      const std::string text = Run(request.body());
      writer.Write(Saying<Response>(text.substr(0, 1)));
      writer.Write(Saying<Response>(text.substr(1)));
    };
    const auto echo = [this](const HttpRequest& request, HttpResponse* response, auto*) {
      response->set_body(Run(std::string(request.headers().TryGet("X-Text").value_or(""))));
    };
    host.server.AddHttpHandler("/echo", NewHttpGetHandler(echo));
    host.server.AddHttpHandler("/echo", NewHttpPostHandler(echo));
    addresses_[i] = host.server.ListenOn(addresses_[i]);
    EXPECT_TRUE(host.server.Start());
  }

  std::string Run(const std::string& text) {
    const std::lock_guard lock(mutex_);
    EXPECT_TRUE(texts_.insert(text).second) << text << " ran twice";
    return text;
  }

  Runtime runtime_{WithWorkers(2)};
  std::mutex mutex_;
  std::set<std::string> texts_;
  std::array<Endpoint, 2> addresses_;
  std::array<std::optional<StreamServer>, 2> hosts_;
  std::optional<Nginx> nginx_;
};

INSTANTIATE_TEST_SUITE_P(KeepAlive, RestartsBehindNginx, ::testing::Bool());

// nginx sends no POST twice, and passes a 503 on, so a request that crosses a stop must be served.
// The callers make no retries, as curl and browsers make none.
TEST_P(RestartsBehindNginx, EveryCallRunsOnceAndIsAnswered) {
  std::array<std::atomic<size_t>, std::size(kCallers)> calls{};
  std::atomic<bool> done = false;
  std::vector<Fiber> fibers;
  fibers.reserve(calls.size());
  for (size_t i = 0; i != calls.size(); ++i) {
    fibers.emplace_back([&, i] {
      const Caller& caller = kCallers[i];
      RpcChannel channel;
      EXPECT_TRUE(channel.Open(nginx().Uri(caller.scheme)));
      RpcClientController controller;
      controller.SetTimeout(kPatience);
      controller.SetMaxRetries(0);
      for (; !done; ++calls[i]) {
        const auto text = fmt::format("{} {} {}", caller.scheme, caller.name, calls[i].load());
        EXPECT_EQ(caller.call(channel, controller, text), text);
      }
    });
  }
  const auto let_each_call = [&] {
    for (const auto& count : calls) {
      EXPECT_TRUE(Eventually([&, enough = count + 4] { return count >= enough; }));
    }
  };
  for (size_t restart = 0; restart != 6; ++restart) {
    let_each_call();
    Restart(restart % 2);
  }
  let_each_call();
  done = true;
  for (Fiber& fiber : fibers) fiber.join();

  size_t total = 0;
  for (const auto& count : calls) total += count;
  EXPECT_EQ(runs(), total);
}

}  // namespace
}  // namespace flare::test
