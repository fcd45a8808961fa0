#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace flare {

// One event of a text/event-stream, as a browser's EventSource reads it. Its texts are UTF-8, and
// none can break out of its field: each line break in `data` arrives as "\n", and control
// characters in `type` and `id` become spaces.
struct ServerSentEvent {
  // As it is sent.
  std::string Serialize() const;

  std::string_view data = {};
  std::string_view type = {};  // Empty: "message".
  // A client that reconnects sends the latest one as Last-Event-ID.
  std::string_view id = {};
  // How long the client is to wait before it reconnects.
  std::optional<std::chrono::milliseconds> retry = {};
};

}  // namespace flare
