#pragma once

#include <optional>
#include <string>

#include "flare/base/expected.h"
#include "flare/fiber/condition_variable.h"
#include "flare/http/internal/h1/parser.h"
#include "flare/http/request.h"
#include "flare/io/internal/connection.h"

namespace flare::internal {

// One HTTP request on a connection of its own, whose response is read line by line as it comes. It
// may go on for ever. The owner must Close it.
class LineStream final : public Connection {
 public:
  static Expected<RefPtr<LineStream>> Open(const Endpoint& server, const HttpRequest& request);

  LineStream(UniqueFd fd, Endpoint server);

  // The next line of the body; nothing if `deadline` comes first. The end of the body ends a line
  // too, and then is a failure, as is a status other than 200.
  Expected<std::optional<std::string>> ReadLine(SteadyTime deadline);

 private:
  void OnInput(NoncontiguousBuffer& input) override;
  void OnEndOfInput(NoncontiguousBuffer& input) override;
  void OnClosed(const Status& reason) override;
  void Handle(HttpParser::Result result);

  HttpParser parser_;  // The strand's.

  SpinLock lock_;
  fiber::ConditionVariable changed_;
  std::string unread_;
  size_t whole_bytes_ = 0;  // Of `unread_`, up to and with its last newline.
  size_t read_bytes_ = 0;   // Of those, what ReadLine has returned.
  Status end_;
};

}  // namespace flare::internal
