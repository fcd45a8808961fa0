#include "flare/io/internal/tls_session.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "flare/io/internal/tls_resumption.h"

namespace flare::internal {
namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// For one system call. More would only delay the first byte.
constexpr size_t kRecordsPerWrite = 4;
// Of the alerts that reading provokes, which leave with the next write.
constexpr size_t kMaxUnsentAlertBytes = 4096;

std::string HostOf(std::string_view authority) {
  if (authority.starts_with('[')) return std::string(authority.substr(1, authority.find(']') - 1));
  authority = authority.substr(0, authority.find(':'));
  if (authority.ends_with('.')) authority.remove_suffix(1);
  return std::string(authority);
}

bool IsIpAddress(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

std::string TextOf(const ASN1_STRING* text) {
  unsigned char* utf8 = nullptr;
  const int size = ASN1_STRING_to_UTF8(&utf8, text);
  std::string copy = size > 0 ? std::string(reinterpret_cast<char*>(utf8), size) : std::string();
  OPENSSL_free(utf8);
  return copy;
}

PeerIdentity IdentityOf(const X509* certificate) {
  PeerIdentity identity;
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const std::unique_ptr<BIO, decltype(&BIO_free)> printed(BIO_new(BIO_s_mem()), BIO_free);
  if (printed && X509_NAME_print_ex(printed.get(), subject, 0, XN_FLAG_RFC2253) > 0) {
    identity.subject.resize(BIO_ctrl_pending(printed.get()));
    BIO_read(printed.get(), identity.subject.data(), static_cast<int>(identity.subject.size()));
  }
  // Of several, the last is the most specific.
  for (int at = -1; (at = X509_NAME_get_index_by_NID(subject, NID_commonName, at)) >= 0;) {
    identity.common_name = TextOf(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
  }
  const std::unique_ptr<GENERAL_NAMES, decltype(&GENERAL_NAMES_free)> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(names.get(), i);
    if (name->type == GEN_DNS) identity.dns_names.push_back(TextOf(name->d.ia5));
    if (name->type == GEN_URI) identity.uris.push_back(TextOf(name->d.ia5));
  }
  return identity;
}

}  // namespace

TlsSession::TlsSession(std::shared_ptr<TlsContext> context, std::string_view authority)
    : context_(std::move(context)),
      server_name_(context_->server_name().empty() ? HostOf(authority) : context_->server_name()),
      origin_(server_name_) {}

TlsSession::~TlsSession() = default;

int TlsSession::ReadFromBio(BIO* bio, char* data, size_t size, size_t* read) {
  NoncontiguousBuffer& incoming = static_cast<TlsSession*>(BIO_get_data(bio))->incoming_;
  BIO_clear_retry_flags(bio);
  *read = std::min(size, incoming.ByteSize());
  if (*read == 0) {
    BIO_set_retry_read(bio);
    return 0;
  }
  FlattenToSlow(incoming, data, *read);
  incoming.Skip(*read);
  return 1;
}

int TlsSession::WriteToBio(BIO* bio, const char* data, size_t size, size_t* written) {
  static_cast<TlsSession*>(BIO_get_data(bio))->produced_.Append({data, size});
  *written = size;
  return 1;
}

// The handshake.

void TlsSession::SetServerAddress(const Endpoint& address) {
  origin_ = server_name_ + '\0' + address.ToString();
}

Status TlsSession::Begin() {
  static const BIO_METHOD* const buffers = [] {
    BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "flare");
    BIO_meth_set_read_ex(method, ReadFromBio);
    BIO_meth_set_write_ex(method, WriteToBio);
    BIO_meth_set_ctrl(method, [](BIO*, int command, long, void*) {  // NOLINT(google-runtime-int)
      return command == BIO_CTRL_FLUSH ? 1L : 0L;
    });
    return method;
  }();
  ssl_ = context_->NewSession();
  BIO* bio = ssl_ ? BIO_new(buffers) : nullptr;
  if (!bio) return Status(EPROTO, "cannot begin TLS: " + TakeOpenSslError());
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  if (is_server()) {
    SSL_set_accept_state(ssl_.get());
    return {};
  }
  SSL_set_connect_state(ssl_.get());
  OfferSession(ssl_.get(), &origin_);
  return ExpectServerName();
}

Status TlsSession::ExpectServerName() {
  SSL* ssl = ssl_.get();
  const char* name = server_name_.c_str();
  if (server_name_.empty()) {
    if (SSL_get_verify_mode(ssl) == SSL_VERIFY_NONE) return {};
    return Status(EPROTO, "the address has no host name to verify (TlsClientOptions::server_name)");
  }
  SSL_set_hostflags(ssl,
                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  // To OpenSSL, a leading dot would stand for any name in that domain.
  const bool set = IsIpAddress(server_name_)
                       ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name) == 1
                       : *name != '.' && SSL_set1_host(ssl, name) == 1 &&
                             SSL_set_tlsext_host_name(ssl, name) == 1;
  return set ? Status() : Status(EPROTO, fmt::format("\"{}\" is no name for a TLS server", name));
}

void TlsSession::StepHandshake() {
  if (stage_ == Stage::kNew) handshake_failure_ = Begin();
  stage_ = Stage::kFailed;
  if (!handshake_failure_.ok()) return;
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  outgoing_.Append(std::move(produced_));
  if (result == 1) {
    FinishHandshake();
  } else if (SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ) {
    stage_ = Stage::kShakingHands;
  } else {
    handshake_failure_ = DescribeFailure("the TLS handshake failed");
    if (!is_server()) ForgetServer(ssl_.get());
  }
}

void TlsSession::FinishHandshake() {
  stage_ = Stage::kOpen;
  resumed_ = SSL_session_reused(ssl_.get()) == 1;
  if (!is_server()) return KeepSession(ssl_.get());
  // After a resumption, this is the certificate that the ticket holds.
  if (const X509* certificate = SSL_get0_peer_certificate(ssl_.get())) {
    peer_identity_ = std::make_unique<PeerIdentity>(IdentityOf(certificate));
  }
}

Status TlsSession::DescribeFailure(std::string_view what) {
  failed_ = true;
  const int reason = ERR_GET_REASON(ERR_peek_error());
  std::string why = TakeOpenSslError();
  const auto verdict = SSL_get_verify_result(ssl_.get());
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    why = fmt::format("\"{}\" is not among the alternative names of the server's certificate",
                      server_name_);
  } else if (verdict != X509_V_OK && SSL_get_verify_mode(ssl_.get()) != SSL_VERIFY_NONE) {
    why = fmt::format("the {}'s certificate is not trusted: {}", is_server() ? "client" : "server",
                      X509_verify_cert_error_string(verdict));
  } else if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_HTTP_REQUEST) {
    why = fmt::format("the peer does not speak TLS ({})", why);
  } else if (reason >= SSL_AD_REASON_OFFSET) {
    why = fmt::format("the peer refused: {}", why);
  }
  return Status(EPROTO, fmt::format("{}: {}", what, why));
}

// Records.

Status TlsSession::Decrypt(NoncontiguousBuffer* plain) {
  ERR_clear_error();  // A handler may have left some on this thread.
  for (bool more = !incoming_.Empty(); more && !input_ended_;) {
    const std::lock_guard lock(mutex_);
    const std::span<char> space =
        plain->Reserve(1, std::max<size_t>(incoming_.ByteSize(), SSL_pending(ssl_.get())));
    size_t got = 0;
    const int result = SSL_read_ex(ssl_.get(), space.data(), space.size(), &got);
    plain->Commit(result == 1 ? got : 0);
    const int error = result == 1 ? SSL_ERROR_NONE : SSL_get_error(ssl_.get(), result);
    input_ended_ = error == SSL_ERROR_ZERO_RETURN;
    if (error != SSL_ERROR_NONE && error != SSL_ERROR_WANT_READ && !input_ended_) {
      return DescribeFailure("TLS failed");
    }
    if (produced_.ByteSize() > kMaxUnsentAlertBytes) {
      return Status(EPROTO, "TLS failed: the peer keeps asking for what is refused");
    }
    more = !incoming_.Empty() || SSL_pending(ssl_.get()) != 0;
  }
  incoming_.Clear();
  return {};
}

// Small slices are gathered, so that the writes of many calls share a record.
Status TlsSession::Encrypt(const NoncontiguousBuffer& plain) {
  if (!outgoing_.Empty()) return {};
  const BufferSlice* next = plain.begin();
  std::string_view slice = *next++;
  NoncontiguousBuffer gathered;
  for (size_t left = std::min(plain.ByteSize(), kRecordsPerWrite * kRecordBytes); left != 0;) {
    const size_t size = std::min(left, kRecordBytes);
    left -= size;
    std::string_view record = slice.substr(0, size);
    if (record.size() == size) {
      slice.remove_prefix(size);
    } else {
      gathered.Clear();
      char* space = gathered.Reserve(size).data();
      gathered.Commit(size);
      for (size_t filled = 0; filled != size;) {
        if (slice.empty()) slice = *next++;
        const size_t copied = slice.copy(space + filled, size - filled);
        slice.remove_prefix(copied);
        filled += copied;
      }
      record = {space, size};
    }
    if (Status status = WriteRecord(record); !status.ok()) return status;
  }
  return {};
}

Status TlsSession::WriteRecord(std::string_view plain) {
  const std::lock_guard lock(mutex_);
  size_t written = 0;
  if (failed_) return Status(EPROTO, "TLS has failed");
  if (SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &written) != 1) {
    return DescribeFailure("TLS failed");
  }
  encrypted_bytes_ += plain.size();
  outgoing_.Append(std::move(produced_));
  return {};
}

void TlsSession::DropSent(NoncontiguousBuffer* plain) {
  if (!outgoing_.Empty()) return;
  const std::lock_guard lock(mutex_);
  plain->Skip(std::exchange(encrypted_bytes_, 0));
}

NoncontiguousBuffer TlsSession::TakeLastWords() {
  const std::lock_guard lock(mutex_);
  if (encrypted_bytes_ != 0) return {};
  if (!failed_ && !(SSL_get_shutdown(ssl_.get()) & SSL_SENT_SHUTDOWN)) SSL_shutdown(ssl_.get());
  ERR_clear_error();
  return std::move(produced_);
}

}  // namespace flare::internal
