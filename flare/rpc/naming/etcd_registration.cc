#include "flare/rpc/naming/etcd_registration.h"

#include <fmt/core.h>

#include <algorithm>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/backoff.h"
#include "flare/base/internal/forked.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/naming/internal/background_fiber.h"
#include "flare/rpc/naming/internal/etcd/client.h"

namespace flare {
namespace {

constexpr int kRenewalsPerTtl = 3;  // So one may be lost.
constexpr std::chrono::hours kMaxTtl{24};

bool IsReachable(const Endpoint& address) {
  if (address.Family() == AF_UNIX) return true;
  const std::string text = address.ToString();
  return address.Port() != 0 && !text.starts_with("0.0.0.0:") && !text.starts_with("[::]:");
}

}  // namespace

// The key ends in the lease's id, so a server that restarts shares nothing with its former self.
class EtcdRegistration::Lease {
 public:
  Lease(std::unique_ptr<internal::EtcdClient> etcd, const Endpoint& address,
        std::chrono::seconds ttl)
      : etcd_(std::move(etcd)), address_(address.ToString()), ttl_(ttl) {
    fiber_.Start([this, pause = Maintain()]() mutable {
      while (fiber_.Sleep(pause)) pause = Maintain();
      Revoke();
    });
  }

  Status status() const {
    const internal::SpinGuard guard(lock_);
    return status_;
  }

 private:
  using Request = internal::etcd::Request;

  // Returns how long to wait before the next time.
  internal::Duration Maintain() {
    Status status = id_ != 0 ? Renew() : Status();
    if (status.ok() && id_ == 0) status = Grant();
    if (status.ok() && !listed_) status = Put();

    if (status.ok()) {
      backoff_.Reset();
    } else if (status.message() != status_.message()) {
      FLARE_LOG_WARNING("Cannot list {} under {}: {}. Trying again.", address_, etcd_->prefix(),
                        status.message());
    }
    const internal::Duration interval = internal::Duration(ttl_) / kRenewalsPerTtl;
    const internal::SpinGuard guard(lock_);
    status_ = std::move(status);
    return status_.ok() ? interval : std::min(interval, backoff_.Next());
  }

  Status Renew() {
    Request request;
    request.set_id(id_);
    const auto response = etcd_->Call("lease/keepalive", request);
    if (!response) return response.error();
    if (response->ttl() <= 0) id_ = 0;
    return {};
  }

  Status Grant() {
    Request request;
    request.set_ttl(ttl_.count());
    const auto response = etcd_->Call("lease/grant", request);
    if (!response) return response.error();
    if (response->id() == 0) return Status(EPROTO, "etcd granted no lease");
    id_ = response->id();
    listed_ = false;
    return {};
  }

  Status Put() {
    Request request;
    request.set_key(fmt::format("{}{:x}", etcd_->prefix(), id_));
    request.set_value(address_);
    request.set_lease(id_);
    const auto response = etcd_->Call("kv/put", request);
    listed_ = response.has_value();
    return listed_ ? Status() : response.error();
  }

  void Revoke() {
    if (id_ == 0) return;
    Request request;
    request.set_id(id_);
    if (const auto response = etcd_->Call("lease/revoke", request); !response) {
      FLARE_LOG_WARNING("{} stays listed under {} until its lease expires: {}", address_,
                        etcd_->prefix(), response.error().message());
    }
  }

  const std::unique_ptr<internal::EtcdClient> etcd_;
  const std::string address_;
  const std::chrono::seconds ttl_;
  int64_t id_ = 0;  // 0: it has none.
  bool listed_ = false;
  internal::Backoff backoff_;

  mutable internal::SpinLock lock_;
  Status status_;

  internal::BackgroundFiber fiber_;  // Last, as it uses the rest.
};

Expected<std::unique_ptr<EtcdRegistration>> EtcdRegistration::Start(std::string_view target,
                                                                    const Endpoint& address) {
  return Start(target, address, Options());
}

Expected<std::unique_ptr<EtcdRegistration>> EtcdRegistration::Start(std::string_view target,
                                                                    const Endpoint& address,
                                                                    const Options& options) {
  const internal::RuntimeHold hold;
  if (hold.refusal()) return Status(ESHUTDOWN, hold.refusal());
  if (!IsReachable(address)) {
    return Status(EINVAL, fmt::format("clients cannot connect to \"{}\": register an IP address "
                                      "of this host, and the server's port",
                                      address.ToString()));
  }
  if (options.ttl.count() < 1 || options.ttl > kMaxTtl) {
    return Status(EINVAL, fmt::format("a ttl of {} s is not between a second and a day",
                                      options.ttl.count()));
  }
  if (Status status = internal::Dns::CheckServers(options.dns_servers); !status.ok()) return status;
  auto etcd = internal::EtcdClient::New({.text = target,
                                         .dns_servers = options.dns_servers,
                                         .etcd = options.etcd ? &*options.etcd : nullptr});
  if (!etcd) return etcd.error();
  return std::unique_ptr<EtcdRegistration>(
      new EtcdRegistration(std::make_unique<Lease>(std::move(*etcd), address, options.ttl)));
}

EtcdRegistration::EtcdRegistration(std::unique_ptr<Lease> lease) : lease_(std::move(lease)) {}

EtcdRegistration::~EtcdRegistration() {
  if (internal::InForkedChild()) internal::Abandon(std::move(lease_));  // It is the parent's.
}

Status EtcdRegistration::GetStatus() const { return lease_->status(); }

}  // namespace flare
