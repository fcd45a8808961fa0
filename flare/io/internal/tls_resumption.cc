#include "flare/io/internal/tls_resumption.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "flare/base/internal/system_calls.h"

namespace flare::internal {
namespace {

// Times are the wall clock's, as certificates expire by that.
constexpr time_t kSessionLifeS = 3600;
// A key seals tickets for so long, and then opens them until the last of their sessions has ended.
constexpr time_t kSealingS = 3600;
constexpr time_t kKeyLifeS = kSealingS + kSessionLifeS;

// Of a client. A session holds its server's certificates, which take some 10 KB.
constexpr size_t kMaxSessions = 256;
constexpr size_t kMaxSessionsPerServer = 8;  // Each serves one connection.
constexpr size_t kMaxTicketBytes = size_t{16} * 1024;

time_t Now() { return System().time(nullptr); }

// The end of a session.

time_t ExpiryOf(const X509* certificate) {
  tm parts{};
  return ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &parts) == 1 ? timegm(&parts) : 0;
}

// After a full handshake.
bool SetEndOfSession(SSL* connection) {
  time_t end = Now() + kSessionLifeS;
  if (const X509* own = SSL_get_certificate(connection)) end = std::min(end, ExpiryOf(own));
  STACK_OF(X509)* intermediates = nullptr;
  SSL_get0_chain_certs(connection, static_cast<void*>(&intermediates));
  for (const STACK_OF(X509) * chain : {intermediates, SSL_get0_verified_chain(connection)}) {
    for (int i = 0; i < sk_X509_num(chain); ++i) {
      end = std::min(end, ExpiryOf(sk_X509_value(chain, i)));
    }
  }
  return SSL_SESSION_set1_ticket_appdata(SSL_get_session(connection), &end, sizeof end) == 1;
}

// Zero once it has ended, and if the clock has been set back to before its start.
time_t SecondsLeft(SSL_SESSION* session) {
  void* data = nullptr;
  size_t size = 0;
  time_t end = 0;
  SSL_SESSION_get0_ticket_appdata(session, &data, &size);
  if (size == sizeof end) std::memcpy(&end, data, size);
  const time_t left = end - Now();
  return left > 0 && left <= kSessionLifeS ? left : 0;
}

// What an SSL_CTX remembers. Thread-safe.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual void Forget() = 0;

  static int Slot() {
    static const int slot = SSL_CTX_get_ex_new_index(
        0, nullptr, nullptr, nullptr,
        [](void*, void* memory, CRYPTO_EX_DATA*, int, long, void*) {  // NOLINT(google-runtime-int)
          delete static_cast<Memory*>(memory);
        });
    return slot;
  }
  static Memory& Of(const SSL_CTX* context) {
    return *static_cast<Memory*>(SSL_CTX_get_ex_data(context, Slot()));
  }
};

// A server keeps no sessions. It gives each to its client as a ticket, which only it can open.

struct TicketKey {
  ~TicketKey() { OPENSSL_cleanse(&secret, sizeof secret); }

  bool IsYoungerThan(time_t age, time_t now) const { return made <= now && now < made + age; }

  time_t made = 0;
  std::array<unsigned char, 16> name{};  // In the clear, at the front of its tickets.
  struct {
    std::array<unsigned char, 32> cipher;
    std::array<unsigned char, 32> mac;
  } secret{};
};

class TicketKeys final : public Memory {
 public:
  static TicketKeys& Of(const SSL* connection) {
    return static_cast<TicketKeys&>(Memory::Of(SSL_get_SSL_CTX(connection)));
  }

  // Empty if there is no randomness.
  std::optional<TicketKey> ForSealing() {
    const std::lock_guard lock(mutex_);
    const time_t now = Now();
    EraseOld(now);
    if (keys_[0] && keys_[0]->IsYoungerThan(kSealingS, now)) return keys_[0];
    TicketKey key{.made = now};
    if (RAND_bytes(key.name.data(), sizeof key.name) != 1 ||
        RAND_priv_bytes(reinterpret_cast<unsigned char*>(&key.secret), sizeof key.secret) != 1) {
      return std::nullopt;
    }
    keys_[1] = std::exchange(keys_[0], key);
    return key;
  }

  std::optional<TicketKey> Find(const unsigned char* name) {
    const std::lock_guard lock(mutex_);
    EraseOld(Now());
    for (const auto& key : keys_) {
      if (key && std::ranges::equal(key->name, std::span(name, key->name.size()))) return key;
    }
    return std::nullopt;
  }

  void Forget() override {
    const std::lock_guard lock(mutex_);
    keys_ = {};
  }

 private:
  void EraseOld(time_t now) {
    for (auto& key : keys_) {
      if (key && !key->IsYoungerThan(kKeyLifeS, now)) key.reset();
    }
  }

  std::mutex mutex_;
  std::array<std::optional<TicketKey>, 2> keys_;  // The newer first.
};

// Returns 1 if `cipher` and `mac` are ready, 0 for a ticket whose key is unknown, and -1 on errors.
int ChooseTicketKey(SSL* connection, unsigned char* name, unsigned char* iv, EVP_CIPHER_CTX* cipher,
                    EVP_MAC_CTX* mac, int sealing) {
  static const EVP_CIPHER* const aes = EVP_CIPHER_fetch(nullptr, "AES-256-CBC", nullptr);
  TicketKeys& keys = TicketKeys::Of(connection);
  std::optional<TicketKey> key = sealing ? keys.ForSealing() : keys.Find(name);
  if (!key || !aes) return sealing ? -1 : 0;
  if (sealing) {
    std::ranges::copy(key->name, name);
    if (RAND_bytes(iv, EVP_CIPHER_get_iv_length(aes)) != 1) return -1;
  }
  char digest[] = "SHA256";
  const std::array parameters{
      OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key->secret.mac.data(),
                                        key->secret.mac.size()),
      OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
      OSSL_PARAM_construct_end()};
  const bool ready =
      EVP_MAC_CTX_set_params(mac, parameters.data()) == 1 &&
      EVP_CipherInit_ex2(cipher, aes, key->secret.cipher.data(), iv, sealing, nullptr) == 1;
  return ready ? 1 : -1;
}

int PrepareTicket(SSL* connection, void* /*argument*/) {
  if (!SSL_session_reused(connection) && !SetEndOfSession(connection)) return 0;
  SSL_SESSION* session = SSL_get_session(connection);
  // The client is told this. Under TLS 1.2, zero would mean that it is not known.
  SSL_SESSION_set_timeout(session, std::max<time_t>(SecondsLeft(session), 1));
  return 1;
}

SSL_TICKET_RETURN JudgeTicket(SSL* connection, SSL_SESSION* session, const unsigned char* /*name*/,
                              size_t /*name_size*/, SSL_TICKET_STATUS status, void* /*argument*/) {
  if (status != SSL_TICKET_SUCCESS || SecondsLeft(session) == 0) {
    return SSL_TICKET_RETURN_IGNORE_RENEW;
  }
  // Under TLS 1.3 a client uses a ticket once, so it needs another.
  return SSL_version(connection) >= TLS1_3_VERSION ? SSL_TICKET_RETURN_USE_RENEW
                                                   : SSL_TICKET_RETURN_USE;
}

// A client keeps copies, as OpenSSL spoils the session of a connection that breaks.

using Session = std::unique_ptr<SSL_SESSION, decltype(&SSL_SESSION_free)>;

class SessionCache final : public Memory {
 public:
  static SessionCache& Of(const SSL* connection) {
    return static_cast<SessionCache&>(Memory::Of(SSL_get_SSL_CTX(connection)));
  }

  void Add(const std::string& server, Session session) {
    const std::lock_guard lock(mutex_);
    if (std::cmp_equal(std::ranges::count(entries_, server, &Entry::server),
                       kMaxSessionsPerServer)) {
      entries_.erase(std::ranges::find(entries_, server, &Entry::server));
    } else if (entries_.size() == kMaxSessions) {
      entries_.erase(entries_.begin());
    }
    entries_.push_back({server, std::move(session)});
  }

  // The newest, or null. A ticket that was offered twice would link its connections.
  Session Take(const std::string& server) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& old) { return SecondsLeft(old.session.get()) == 0; });
    const auto found = std::find_if(entries_.rbegin(), entries_.rend(),
                                    [&](const Entry& entry) { return entry.server == server; });
    if (found == entries_.rend()) return {nullptr, SSL_SESSION_free};
    Session session = std::move(found->session);
    entries_.erase(std::next(found).base());
    return session;
  }

  void Remove(const std::string& server) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.server == server; });
  }

  void Forget() override {
    std::vector<Entry> forgotten;  // Freed outside the lock, which strands take.
    const std::lock_guard lock(mutex_);
    forgotten.swap(entries_);
  }

 private:
  struct Entry {
    std::string server;
    Session session;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;  // The oldest first.
};

const std::string& ServerOf(const SSL* connection) {
  return *static_cast<const std::string*>(SSL_get_app_data(connection));
}

void KeepCopy(SSL* connection, SSL_SESSION* session) {
  const unsigned char* ticket = nullptr;
  size_t ticket_bytes = 0;
  SSL_SESSION_get0_ticket(session, &ticket, &ticket_bytes);
  if (!SSL_SESSION_is_resumable(session) || ticket_bytes > kMaxTicketBytes) return;
  if (Session copy{SSL_SESSION_dup(session), SSL_SESSION_free}) {
    SessionCache::Of(connection).Add(ServerOf(connection), std::move(copy));
  }
}

// Under TLS 1.3, tickets come after the handshake. Returns that it has not taken `session`.
int OnNewSession(SSL* connection, SSL_SESSION* session) {
  if (SSL_version(connection) >= TLS1_3_VERSION) KeepCopy(connection, session);
  return 0;
}

}  // namespace

bool EnableResumption(SSL_CTX* context, bool is_server) {
  Memory* memory = is_server ? static_cast<Memory*>(new TicketKeys) : new SessionCache;
  if (SSL_CTX_set_ex_data(context, Memory::Slot(), memory) != 1) {
    delete memory;
    return false;
  }
  SSL_CTX_set_max_early_data(context, 0);  // Whoever is on the path could send it again.
  if (!is_server) {
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, OnNewSession);
    return true;
  }
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 1);
  SSL_CTX_set_tlsext_ticket_key_evp_cb(context, ChooseTicketKey);
  SSL_CTX_set_session_ticket_cb(context, PrepareTicket, JudgeTicket, nullptr);
  // Without one, OpenSSL fails a resumption under mutual TLS. The keys tell contexts apart.
  const unsigned char id = 1;
  return SSL_CTX_set_session_id_context(context, &id, sizeof id) == 1;
}

void ForgetSessions(SSL_CTX* context) { Memory::Of(context).Forget(); }

void OfferSession(SSL* connection, const std::string* server) {
  SSL_set_app_data(connection, const_cast<std::string*>(server));
  if (const Session session = SessionCache::Of(connection).Take(*server)) {
    SSL_set_session(connection, session.get());
  }
}

void KeepSession(SSL* connection) {
  if (!SSL_session_reused(connection)) SetEndOfSession(connection);  // Or else it has ended.
  if (SSL_version(connection) < TLS1_3_VERSION) KeepCopy(connection, SSL_get_session(connection));
}

void ForgetServer(SSL* connection) { SessionCache::Of(connection).Remove(ServerOf(connection)); }

}  // namespace flare::internal
