// The other end of a connection, on a blocking socket. It shares no code with the product's I/O,
// and gives up on any wait after kPatience.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "flare/base/endpoint.h"
#include "flare/base/internal/unique_fd.h"

namespace flare::test {

// How long a test waits for what must happen. Only a failing test waits that long.
inline constexpr std::chrono::seconds kPatience{30};

class RawPeer {
 public:
  static RawPeer ConnectTo(const Endpoint& address);
  explicit RawPeer(internal::UniqueFd socket);

  RawPeer& Send(std::string_view bytes);
  // Shorter if the stream ends first.
  std::string Read(size_t bytes);
  // Whether the stream ends here, with neither more bytes nor a reset.
  bool Ends();

  void CloseForWriting();
  void Reset();

  int fd() const { return socket_.get(); }

 private:
  internal::UniqueFd socket_;
};

// On a loopback port of its own.
class RawListener {
 public:
  RawListener();

  const Endpoint& address() const { return address_; }
  RawPeer Accept();

 private:
  internal::UniqueFd socket_;
  Endpoint address_;
};

// A loopback address that refuses connections, and that nobody else is given, while this lives.
class DeadAddress {
 public:
  DeadAddress();

  const Endpoint& address() const { return address_; }

 private:
  internal::UniqueFd socket_;
  Endpoint address_;
};

std::string FromHex(std::string_view hex);

}  // namespace flare::test
