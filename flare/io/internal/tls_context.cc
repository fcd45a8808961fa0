#include "flare/io/internal/tls_context.h"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/stat.h>

#include <cerrno>
#include <utility>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/io/internal/tls_resumption.h"

namespace flare::internal {
namespace {

// After a failed load, whose cause may pass while the files stay the same: no free descriptor, say.
constexpr std::chrono::seconds kRetryDelay{1};

// For TLS 1.2: only those with forward secrecy and authenticated encryption, as in 1.3.
constexpr char kCiphers[] = "ECDHE+AESGCM:ECDHE+CHACHA20";

Status CannotLoad(const char* what, const std::string& file) {
  return Status(EINVAL,
                fmt::format("cannot load {} from \"{}\": {}", what, file, TakeOpenSslError()));
}

std::array<int64_t, 5> StampOf(const std::string& path) {
  struct stat file {};
  if (path.empty() || stat(path.c_str(), &file) != 0) return {};
  return {static_cast<int64_t>(file.st_dev), static_cast<int64_t>(file.st_ino), file.st_size,
          file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
}

const unsigned char* Unsigned(const std::string& bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

int SelectProtocol(SSL* /*session*/, const unsigned char** chosen, unsigned char* chosen_size,
                   const unsigned char* offered, unsigned offered_size, void* list) {
  const auto& ours = *static_cast<const std::string*>(list);
  return SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size, Unsigned(ours),
                               ours.size(), offered, offered_size) == OPENSSL_NPN_NEGOTIATED
             ? SSL_TLSEXT_ERR_OK
             : SSL_TLSEXT_ERR_NOACK;
}

}  // namespace

void FreeOpenSsl::operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
void FreeOpenSsl::operator()(SSL* session) const { SSL_free(session); }

std::string TakeOpenSslError() {
  const auto error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return ErrnoText(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason ? reason : fmt::format("OpenSSL error {:#x}", error);
}

Expected<std::shared_ptr<TlsContext>, Status> TlsContext::ForServer(const TlsServerOptions& options,
                                                                    std::string alpn) {
  if (options.certificate_file.empty() || options.private_key_file.empty()) {
    return Status(EINVAL, "a TLS server needs both a certificate_file and a private_key_file");
  }
  TlsClientOptions files;
  files.ca_file = options.client_ca_file;
  files.certificate_file = options.certificate_file;
  files.private_key_file = options.private_key_file;
  return Make(/*is_server=*/true, std::move(files), std::move(alpn));
}

Expected<std::shared_ptr<TlsContext>, Status> TlsContext::ForClient(const TlsClientOptions& options,
                                                                    std::string alpn) {
  if (options.certificate_file.empty() != options.private_key_file.empty()) {
    return Status(EINVAL,
                  "a TLS client needs both a certificate_file and a private_key_file, or neither");
  }
  return Make(/*is_server=*/false, options, std::move(alpn));
}

TlsContext::TlsContext(bool is_server, TlsClientOptions options, std::string alpn)
    : is_server_(is_server), options_(std::move(options)), alpn_(std::move(alpn)) {}

Expected<std::shared_ptr<TlsContext>, Status> TlsContext::Make(bool is_server,
                                                               TlsClientOptions options,
                                                               std::string alpn) {
  // Its clean-up at exit would pull the library from under workers that still run.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::shared_ptr<TlsContext> context(
      new TlsContext(is_server, std::move(options), std::move(alpn)));
  if (Status status = context->LoadIfChanged(); !status.ok()) return status;
  return context;
}

std::unique_ptr<SSL, FreeOpenSsl> TlsContext::NewSession() {
  const std::lock_guard lock(mutex_);
  if (const Status status = LoadIfChanged(); !status.ok()) {
    FLARE_LOG_ERROR("TLS goes on with the files as they were: {}", status.message());
  }
  return std::unique_ptr<SSL, FreeOpenSsl>(SSL_new(loaded_.get()));
}

// The stamps are taken first, so a change during the load is seen the next time.
Status TlsContext::LoadIfChanged() {
  const std::array stamps{StampOf(options_.certificate_file), StampOf(options_.private_key_file),
                          StampOf(options_.ca_file)};
  if (std::exchange(stamps_, stamps) == stamps && loaded_ && ReadSteadyClock() < retry_at_)
    return {};
  retry_at_ = TimeAfter(kRetryDelay);
  ERR_clear_error();
  Loaded context(SSL_CTX_new(is_server_ ? TLS_server_method() : TLS_client_method()));
  if (!context || !EnableResumption(context.get(), is_server_)) {
    return Status(ENOMEM, "cannot set TLS up: " + TakeOpenSslError());
  }
  SetRules(context.get());
  if (Status status = LoadCertificate(context.get()); !status.ok()) return status;
  if (Status status = LoadAuthorities(context.get()); !status.ok()) return status;
  if (loaded_) {
    FLARE_LOG_INFO("TLS has loaded its files again, for new connections");
    ForgetSessions(loaded_.get());
  }
  loaded_ = std::move(context);
  retry_at_ = kNever;
  return {};
}

void TlsContext::SetRules(SSL_CTX* context) {
  if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  }
  SSL_CTX_set_cipher_list(context, kCiphers);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);  // It would run on the strand.
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);    // 34 KB for each idle connection.
  // By default it would ask for a key's password on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  if (alpn_.empty()) return;
  if (is_server_) {
    SSL_CTX_set_alpn_select_cb(context, SelectProtocol, const_cast<std::string*>(&alpn_));
  } else {
    SSL_CTX_set_alpn_protos(context, Unsigned(alpn_), alpn_.size());
  }
}

Status TlsContext::LoadCertificate(SSL_CTX* context) const {
  const std::string& certificate = options_.certificate_file;
  const std::string& key = options_.private_key_file;
  if (certificate.empty()) return {};
  // In this order a mismatch of any kind is left for the last check.
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1) {
    return CannotLoad("a PEM private key with no password", key);
  }
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1) {
    return CannotLoad("a PEM certificate", certificate);
  }
  if (SSL_CTX_check_private_key(context) != 1) {
    ERR_clear_error();
    return Status(EINVAL, fmt::format("the key in \"{}\" is not that of the certificate in \"{}\"",
                                      key, certificate));
  }
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0) {
    return Status(EINVAL, fmt::format("the certificate in \"{}\" has expired", certificate));
  }
  return {};
}

Status TlsContext::LoadAuthorities(SSL_CTX* context) const {
  const std::string& file = options_.ca_file;
  if (is_server_ ? file.empty() : options_.insecure_skip_verification) return {};
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Each certificate that is trusted ends a chain, also one that has not signed itself.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  if (file.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else if (SSL_CTX_load_verify_file(context, file.c_str()) != 1) {
    return CannotLoad("the authorities' PEM certificates", file);
  }
  // A client that has several certificates chooses by this list.
  if (is_server_) SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(file.c_str()));
  ERR_clear_error();
  return {};
}

}  // namespace flare::internal
