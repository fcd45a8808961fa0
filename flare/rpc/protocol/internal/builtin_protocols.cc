// The protocols that every server and channel knows.
#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/protocol/internal/baidu/codec.h"
#include "flare/rpc/protocol/internal/flare/codec.h"
#include "flare/rpc/protocol/internal/grpc/codec.h"
#include "flare/rpc/protocol/internal/http/codec.h"

namespace flare::internal {
namespace {

constexpr Protocol kFlare = {.name = "flare",
                             .encoding = Encoding::kBinary,
                             .replies = Replies::kById,
                             .detect = DetectFlare,
                             .new_server_codec = NewFlareServerCodec,
                             .new_client_codec = NewFlareClientCodec};

constexpr Protocol kBaidu = {.name = "baidu-std",
                             .encoding = Encoding::kBinary,
                             .replies = Replies::kById,
                             .detect = DetectBaidu,
                             .new_server_codec = NewBaiduServerCodec,
                             .new_client_codec = NewBaiduClientCodec};

constexpr Protocol kGrpc = {.name = "grpc",
                            .encoding = Encoding::kBinary,
                            .replies = Replies::kById,
                            .detect = DetectHttp2,
                            .new_server_codec = NewHttp2ServerCodec,
                            .new_client_codec = NewGrpcClientCodec,
                            .streams_share_connections = true,
                            .alpn = "\x02h2"};

// Many HTTP servers close an idle connection after 5 s, and not all of them announce that.
constexpr std::chrono::seconds kSilentHttpServersIdleTimeout{4};

// HTTP/2 carries whatever HTTP/1.1 does, and its preface looks like a request of that.
constexpr Protocol kPlainHttp = {.name = "http",
                                 .encoding = Encoding::kBinary,
                                 .replies = Replies::kOneAtATime,
                                 .detect = DetectHttp,
                                 .new_server_codec = NewHttpServerCodec,
                                 .new_client_codec = NewPlainHttpClientCodec,
                                 .kind = &kPlainHttpRequests,
                                 .tried_first = &kGrpc,
                                 .idle_timeout = kSilentHttpServersIdleTimeout};

constexpr Protocol CallsOverHttp(const RpcMediaType& type) {
  Protocol protocol = kPlainHttp;
  protocol.name = type.protocol;
  protocol.encoding = type.encoding;
  protocol.replies = Replies::kByIdOnceProven;
  protocol.kind = &kMethodRequests;
  protocol.new_client_codec = NewHttpRpcClientCodec;
  return protocol;
}

constexpr Protocol OnlyServedOverHttp(std::string_view name) {
  Protocol protocol = kPlainHttp;
  protocol.name = name;
  protocol.new_client_codec = nullptr;
  return protocol;
}

}  // namespace

std::vector<Protocol> BuiltinProtocols() {
  std::vector<Protocol> protocols = {kFlare, kBaidu, kGrpc};
  for (const RpcMediaType& type : kRpcMediaTypes) protocols.push_back(CallsOverHttp(type));
  protocols.push_back(kPlainHttp);
  protocols.push_back(OnlyServedOverHttp("connect"));
  protocols.push_back(OnlyServedOverHttp("grpc-web"));
  return protocols;
}

}  // namespace flare::internal
