// A server of plain handlers, and the programs that tests point at it.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "flare/init.h"
#include "flare/rpc/http_client.h"
#include "flare/rpc/server.h"
#include "tests/support/raw_peer.h"

namespace flare::test {

// Set it up, and then Start it.
struct Site {
  explicit Site(Server::Options options = {}) : server(std::move(options)) {}

  void Start() {
    address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    ASSERT_TRUE(server.Start());
  }
  std::string Url(std::string_view path) const {
    return "http://" + address.ToString() + std::string(path);
  }

  Server server;
  Endpoint address;
};

// With a timeout that a loaded machine cannot reach.
inline HttpClient::Options Patient(HttpClient::Options options = {}) {
  options.timeout = kPatience;
  return options;
}

inline HttpRequest RequestOf(HttpMethod method, std::string_view body = "") {
  HttpRequest request;
  request.set_method(method);
  request.set_body(body);
  return request;
}

// The body, or else the error.
inline std::string TextOf(const Expected<HttpResponse>& response) {
  return response ? response->body() : response.error().ToString();
}

inline int CodeOf(const Expected<HttpResponse>& response) {
  return response ? 0 : response.error().code();
}

struct ShellResult {
  int status;
  std::string output;
};

inline ShellResult Shell(const std::string& command) {
  FILE* const pipe = popen(("(" + command + ") 2>&1").c_str(), "re");
  std::string output;
  for (int c = 0; (c = fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  const int status = pclose(pipe);
  return {WEXITSTATUS(status), output};
}

}  // namespace flare::test
