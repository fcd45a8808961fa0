#include "flare/io/internal/listener.h"

#include "flare/io/internal/memory_listener.h"
#include "flare/io/internal/socket.h"
#include "flare/io/internal/socket_listener.h"

namespace flare::internal {

Endpoint NewMemoryAddress() { return MemoryListener::NewAddress(); }

Expected<StreamSocket, Status> Dial(const Endpoint& peer, std::span<const Endpoint> fallbacks) {
  if (MemoryListener::Owns(peer)) return MemoryListener::Connect(peer);
  if (!fallbacks.empty()) {
    std::vector<Endpoint> rivals = {peer};
    rivals.insert(rivals.end(), fallbacks.begin(), fallbacks.end());
    return StreamSocket(std::move(rivals));
  }
  auto fd = ConnectSocket(peer);
  if (!fd) return fd.error();
  return StreamSocket(std::move(*fd));
}

Expected<std::unique_ptr<Listener>, Status> Listener::Bind(const Endpoint& address) {
  using Pointer = std::unique_ptr<Listener>;
  if (MemoryListener::Owns(address)) return Pointer(std::make_unique<MemoryListener>(address));
  auto fd = BindSocket(address);
  if (!fd) return fd.error();
  return Pointer(std::make_unique<SocketListener>(std::move(*fd)));
}

}  // namespace flare::internal
