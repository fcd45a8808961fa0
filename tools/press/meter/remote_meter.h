#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/fiber/fiber.h"
#include "flare/rpc/naming/name_resolver.h"
#include "flare/rpc/rpc_channel.h"
#include "tools/press/meter/metrics_page.h"
#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

// Reads what flare servers say of themselves at /metrics, each on a connection of its own.
class RemoteMeter {
 public:
  struct Page : MetricsPage {
    std::string server;
    SteadyTime time;  // When it came. A busy server queues the request, and writes the page last.
  };
  using Reading = std::vector<Page>;  // One for each server.

  // Asks every server for its page, in the background. Destroying it cancels what is left.
  class Scrape {
   public:
    Scrape(const RemoteMeter& meter, std::chrono::milliseconds timeout);
    ~Scrape();

    // Returns whether every server has answered or failed.
    bool WaitUntil(SteadyTime deadline);

    // Cancels what is left. It is here that the pages are parsed, so as to cost the workers
    // nothing.
    Expected<Reading> Finish();

   private:
    struct Request;

    void Cancel();

    std::vector<std::unique_ptr<Request>> requests_;
  };

  // Watches nothing.
  RemoteMeter() = default;

  // Tries the servers once, and refuses unless all have a page that will do.
  static Expected<RemoteMeter> Watch(const std::vector<NameResolver::Server>& servers, bool tls,
                                     std::chrono::milliseconds timeout);

  bool empty() const { return sources_.empty(); }

  // Sets the result's `server_calls`, and its `server` unless it has one. Of several servers, the
  // shares are the busiest one's, and the rest is of all. Refuses if a server is not the process
  // that it was.
  static Status WriteDown(const Reading& from, const Reading& to, Result& result);

 private:
  struct Source {
    std::string name;
    std::unique_ptr<RpcChannel> channel;
  };

  std::vector<Source> sources_;
};

}  // namespace flare::press
