#include "flare/rpc/protocol/internal/protocol.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <string>

#include "flare/rpc/internal/stream.h"
#include "flare/rpc/protocol/internal/baidu_codec.h"
#include "flare/rpc/protocol/internal/flare_codec.h"
#include "flare/rpc/protocol/internal/grpc_codec.h"
#include "flare/rpc/protocol/internal/http_codec.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr Protocol kGrpc = {
    "grpc", Encoding::kBinary, true, DetectHttp2, NewHttp2ServerCodec, NewGrpcClientCodec,
    true,   "\x02h2"};

constexpr Protocol kBuiltIn[] = {
    {"flare", Encoding::kBinary, true, DetectFlare, NewFlareServerCodec, NewFlareClientCodec},
    {"baidu-std", Encoding::kBinary, true, DetectBaidu, NewBaiduServerCodec, NewBaiduClientCodec},
    kGrpc,
    {"http+pb", Encoding::kBinary, true, DetectHttp, NewHttpServerCodec, NewHttpRpcClientCodec},
    {"http+pb-text", Encoding::kText, true, DetectHttp, NewHttpServerCodec, NewHttpRpcClientCodec},
    {"http+json", Encoding::kJson, true, DetectHttp, NewHttpServerCodec, NewHttpRpcClientCodec},
    {"http+proto3-json", Encoding::kJson, true, DetectHttp, NewHttpServerCodec,
     NewHttpRpcClientCodec},
    {"http", Encoding::kBinary, false, DetectHttp, NewHttpServerCodec, NewPlainHttpClientCodec},
};

struct ProtocolTable {
  ProtocolTable() {
    for (const Protocol& protocol : kBuiltIn) entries.push_back(&protocol);
  }

  std::mutex mutex;
  std::vector<const Protocol*> entries;
};

ProtocolTable& TheProtocols() {
  static auto& table = *new ProtocolTable;
  return table;
}

}  // namespace

Expected<std::unique_ptr<StreamCodec>, Status> ClientCodec::OpenStream(const ClientCall& /*call*/) {
  return Status(rpc::STATUS_NOT_SUPPORTED, "this protocol carries no streams");
}

bool RegisterProtocol(const Protocol& protocol) {
  auto& [mutex, entries] = TheProtocols();
  const std::lock_guard lock(mutex);
  const auto namesake = [&](const Protocol* entry) { return entry->name == protocol.name; };
  if (std::any_of(entries.begin(), entries.end(), namesake)) return false;
  entries.insert(entries.begin(), new Protocol(protocol));
  return true;
}

std::vector<const Protocol*> AllProtocols() {
  auto& [mutex, entries] = TheProtocols();
  const std::lock_guard lock(mutex);
  return entries;
}

Expected<const Protocol*, Status> FindProtocol(std::string_view name) {
  std::string names;
  for (const Protocol* protocol : AllProtocols()) {
    if (protocol->name == name) return protocol;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", protocol->name);
  }
  return Status(rpc::STATUS_NOT_SUPPORTED,
                fmt::format("no protocol is named \"{}\"; there are {}", name, names));
}

Expected<const Protocol*, Status> DetectProtocol(const NoncontiguousBuffer& input,
                                                 std::span<const Protocol* const> spoken) {
  const std::string prefix = FlattenSlow(input, Protocol::kDetectionBytes);
  for (const Protocol* protocol : spoken) {
    // HTTP/2 carries whatever HTTP/1.1 does, and its preface looks like a request of that.
    if (protocol->detect == DetectHttp && DetectHttp2(prefix) != Protocol::Match::kNo)
      protocol = &kGrpc;
    const Protocol::Match match = protocol->detect(prefix);
    if (match == Protocol::Match::kYes) return protocol;
    if (match == Protocol::Match::kNeedMore) return static_cast<const Protocol*>(nullptr);
  }
  return Status(rpc::STATUS_NOT_SUPPORTED,
                fmt::format("no protocol of this server begins with \"{}\"", prefix));
}

Protocol::Match MatchMagic(std::string_view prefix, std::string_view magic) {
  if (prefix.starts_with(magic)) return Protocol::Match::kYes;
  return magic.starts_with(prefix) ? Protocol::Match::kNeedMore : Protocol::Match::kNo;
}

}  // namespace flare::internal
