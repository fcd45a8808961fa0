// Calls of every kind, over whichever protocol is the test's parameter.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/rpc/in_process_channel.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {

inline const auto kEveryProtocol =
    ::testing::Values("flare", "baidu-std", "http+pb", "http+json", "grpc", "in-process");

class OverAProtocol : public ::testing::TestWithParam<const char*> {
 protected:
  enum class Kind : uint8_t { kUnary, kDownload, kUpload, kBoth };

  OverAProtocol() { controller_.SetTimeout(kPatience); }

  void Start() {
    ASSERT_TRUE(protocol_ == "in-process" ? StartInProcess(&host_.server, &channel_, options_)
                                          : channel_.Open(host_.Start(GetParam()), options_));
  }

  // Those that the protocol carries.
  std::vector<Kind> Kinds() const {
    if (protocol_ == "baidu-std") return {Kind::kUnary};
    if (protocol_.starts_with("http")) return {Kind::kUnary, Kind::kDownload};
    return {Kind::kUnary, Kind::kDownload, Kind::kUpload, Kind::kBoth};
  }

  // Every method echoes its request, unless that is empty, and then runs `last`.
  void Serve(const std::function<void(RpcServerController*)>& last) {
    const auto echo = [](const std::optional<Request>& request, Writer& writer) {
      if (request && !request->body().empty()) writer.Write(Saying<Response>(request->body()));
    };
    host_.service.unary = [=](const Request& request, Response* response, auto* controller) {
      response->set_body(request.body());
      last(controller);
    };
    host_.service.download = [=](const Request& request, Writer& writer, auto* controller) {
      echo(request, writer);
      last(controller);
    };
    host_.service.upload = [=](Reader& reader, Response* response, auto* controller) {
      response->set_body(reader.Read().value_or(Request()).body());
      last(controller);
    };
    host_.service.both = [=](Reader& reader, Writer& writer, auto* controller) {
      echo(reader.Read(), writer);
      last(controller);
    };
  }

  // Sends one message, and leaves the answers in heard_.
  Status Call(Kind kind, const std::string& body) {
    heard_.clear();
    if (kind == Kind::kUnary) {
      const auto reply = stub_.Echo(Saying(body), &controller_);
      if (reply) heard_.push_back(reply->body());
      return reply ? Status() : reply.error();
    }
    if (kind == Kind::kDownload) {
      auto reader = stub_.EchoStreamResponse(Saying(body), &controller_);
      heard_ = ReadAll(reader);
      return reader.status();
    }
    auto [reader, writer] = kind == Kind::kUpload ? stub_.EchoStreamRequest(&controller_)
                                                  : stub_.EchoStreamBoth(&controller_);
    writer.WriteLast(Saying(body));
    heard_ = ReadAll(reader);
    return reader.status();
  }

  const std::string_view protocol_ = GetParam();
  Runtime runtime_;
  Status failure_;  // For handlers.
  StreamServer host_;
  RpcChannel::Options options_;
  RpcChannel channel_;
  Stub stub_{&channel_};
  RpcClientController controller_;
  Strings heard_;
};

inline std::string EveryByte() {
  std::string bytes;
  for (int i = 0; i != 256; ++i) bytes += static_cast<char>(i);
  return bytes;
}

}  // namespace flare::test
