// The servers are the values of the keys directly below a prefix. It lists them, and then watches
// from the next revision, so it misses no change. Whatever goes wrong, it starts over.
#include <map>
#include <string>

#include "flare/base/internal/backoff.h"
#include "flare/base/logging.h"
#include "flare/rpc/naming/internal/etcd/client.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// A watch whose connection has died without a word looks like one with nothing to report. So it
// starts over after this much silence.
constexpr std::chrono::seconds kMaxSilence{60};

class EtcdResolver final : public NameResolver {
 public:
  explicit EtcdResolver(std::unique_ptr<EtcdClient> etcd) : etcd_(std::move(etcd)) {}

  Expected<Answer> Resolve() override {
    const Status status = watching_ ? AwaitChanges() : ListAndWatch();
    watching_ = status.ok();
    if (!watching_) return status;
    Answer answer{.servers = {}, .lifetime = {}};
    for (const auto& entry : servers_) answer.servers.push_back({entry.second});
    return answer;
  }

  void Cancel() override { etcd_->Cancel(); }

 private:
  Status ListAndWatch() {
    std::string end = etcd_->prefix();
    ++end.back();
    etcd::Request range;
    range.set_key(etcd_->prefix());
    range.set_range_end(end);
    const auto listed = etcd_->Call("kv/range", range);
    if (!listed) return listed.error();
    servers_.clear();
    for (const etcd::KeyValue& entry : listed->kvs()) Put(entry);

    etcd::Request watch;
    watch.mutable_create_request()->set_key(etcd_->prefix());
    watch.mutable_create_request()->set_range_end(end);
    watch.mutable_create_request()->set_start_revision(listed->header().revision() + uint64_t{1});
    const auto created = etcd_->Subscribe("watch", watch);
    return created ? Apply(*created) : created.error();
  }

  // Waits for one response, and takes those that have come with it.
  Status AwaitChanges() {
    auto next = etcd_->Next(TimeAfter(Jitter(kMaxSilence)));
    if (next && !*next) return ListAndWatch();
    for (; next && *next; next = etcd_->Next(SteadyTime())) {
      if (Status status = Apply(**next); !status.ok()) return status;
    }
    return next ? Status() : next.error();
  }

  Status Apply(const etcd::Response& response) {
    if (response.canceled()) return Status(rpc::STATUS_IO_ERROR, "etcd cancelled the watch");
    for (const etcd::Response::Event& event : response.events()) {
      servers_.erase(event.kv().key());
      if (event.type() != "DELETE") Put(event.kv());
    }
    return {};
  }

  void Put(const etcd::KeyValue& entry) {
    if (entry.key().find('/', etcd_->prefix().size()) != std::string::npos) return;
    if (const auto address = EndpointFromString(entry.value())) {
      servers_[entry.key()] = *address;
    } else {
      FLARE_LOG_WARNING_EVERY_SECOND("Ignoring {} in etcd: its value is not ip:port.", entry.key());
    }
  }

  const std::unique_ptr<EtcdClient> etcd_;
  bool watching_ = false;
  std::map<std::string, Endpoint> servers_;  // By key.
};

}  // namespace

Expected<std::unique_ptr<NameResolver>> NewEtcdResolver(NamingTarget target) {
  auto etcd = EtcdClient::New(target);
  if (!etcd) return etcd.error();
  return std::make_unique<EtcdResolver>(std::move(*etcd));
}

}  // namespace flare::internal
