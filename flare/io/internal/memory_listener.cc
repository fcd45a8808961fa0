#include "flare/io/internal/memory_listener.h"

#include <fmt/core.h>

#include <atomic>
#include <map>
#include <mutex>

#include "flare/io/internal/memory_socket.h"

namespace flare::internal {
namespace {

constexpr std::string_view kPrefix = "unix:@flare-memory-";

struct Directory {
  std::mutex mutex;
  std::map<std::string, MemoryListener*> by_address;
};

Directory& TheDirectory() {
  static auto& directory = *new Directory;
  return directory;
}

}  // namespace

Endpoint MemoryListener::NewAddress() {
  static std::atomic<uint64_t> count{0};
  return EndpointFromString(fmt::format("{}{}", kPrefix, ++count)).value_or(Endpoint());
}

bool MemoryListener::Owns(const Endpoint& address) {
  return address.Family() == AF_UNIX && address.ToString().starts_with(kPrefix);
}

Expected<StreamSocket, Status> MemoryListener::Connect(const Endpoint& address) {
  auto& [mutex, by_address] = TheDirectory();
  const std::lock_guard lock(mutex);
  const auto found = by_address.find(address.ToString());
  if (found == by_address.end()) {
    return Status(ECONNREFUSED, "the in-process server is not running");
  }
  auto [ours, theirs] = MemorySocket::Pair();
  found->second->acceptor_(std::move(theirs), address);
  return StreamSocket(std::move(ours));
}

MemoryListener::~MemoryListener() {
  const std::lock_guard lock(TheDirectory().mutex);
  TheDirectory().by_address.erase(address().ToString());
}

Status MemoryListener::Start(Acceptor acceptor) {
  acceptor_ = std::move(acceptor);
  const std::lock_guard lock(TheDirectory().mutex);
  TheDirectory().by_address[address().ToString()] = this;
  return {};
}

}  // namespace flare::internal
