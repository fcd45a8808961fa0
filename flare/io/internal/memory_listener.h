#pragma once

#include <utility>

#include "flare/io/internal/listener.h"

namespace flare::internal {

// Accepts connections that are made in this process's memory, on the thread that makes them.
class MemoryListener final : public Listener {
 public:
  static Endpoint NewAddress();
  // Whether `address` is one of those.
  static bool Owns(const Endpoint& address);
  static Expected<StreamSocket, Status> Connect(const Endpoint& address);

  explicit MemoryListener(Endpoint address) : Listener(std::move(address)) {}
  ~MemoryListener() override;

  Status Start(Acceptor acceptor) override;

 private:
  Acceptor acceptor_;
};

}  // namespace flare::internal
