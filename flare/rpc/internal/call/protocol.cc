#include "flare/rpc/internal/call/protocol.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <string>

#include "flare/rpc/internal/call/stream.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

struct ProtocolTable {
  ProtocolTable() {
    for (const Protocol& protocol : BuiltinProtocols()) entries.push_back(new Protocol(protocol));
  }

  std::mutex mutex;
  std::vector<const Protocol*> entries;
};

ProtocolTable& TheProtocols() {
  static auto& table = *new ProtocolTable;
  return table;
}

}  // namespace

Expected<std::unique_ptr<StreamCodec>, Status> ClientCodec::OpenStream(const Attempt& /*attempt*/) {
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
    if (!protocol->detect) continue;
    const Protocol* const first = protocol->tried_first;
    if (first && first->detect(prefix) != Protocol::Match::kNo) protocol = first;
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
