#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "flare/base/buffer.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/io/internal/dial_race.h"
#include "flare/io/internal/memory_socket.h"

namespace flare::internal {

// What a connection reads and writes: a socket of the kernel's, or one in memory. Nothing here
// waits. One thread may receive while another sends.
class StreamSocket {
 public:
  StreamSocket() = default;
  StreamSocket(UniqueFd fd) : fd_(std::move(fd)) {}
  StreamSocket(std::unique_ptr<MemorySocket> memory) : memory_(std::move(memory)) {}
  // It becomes the winner's socket in TakeError. Watch starts the race.
  explicit StreamSocket(std::vector<Endpoint> rivals)
      : dialling_(std::make_unique<Dialling>(std::move(rivals))) {}

  // Negative for one in memory, and during a race.
  int fd() const { return fd_.get(); }

  // Those that return an int return 0 or an errno.

  int Watch(const Registration& registration, uint32_t events);
  void Rewatch(const Registration& registration, uint32_t events);
  int TakeError();

  // As recv does, with the errno in `error`.
  ssize_t Receive(std::span<char> space, int* error);
  // Removes what it has sent from the front of `bytes`. After 0 it is worth calling again.
  int Send(NoncontiguousBuffer& bytes) {
    std::string_view nothing;
    return Send(bytes, nothing);
  }
  // The same, with `more` behind them.
  int Send(NoncontiguousBuffer& bytes, std::string_view& more);

  void ShutDownWriting();
  // Has the peer see a reset in place of an end of stream.
  void Reset();

 private:
  struct Dialling {
    explicit Dialling(std::vector<Endpoint> rivals) : race(std::move(rivals)) {}

    DialRace race;
    Registration registration;  // What Watch was given.
    uint32_t events = 0;
  };

  UniqueFd fd_;
  std::unique_ptr<MemorySocket> memory_;
  std::unique_ptr<Dialling> dialling_;
};

}  // namespace flare::internal
