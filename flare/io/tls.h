// TLS 1.2 and 1.3, below every protocol. All files are PEM. They are looked at before each
// handshake, so new ones take effect without a restart; if those are bad, the old ones stay.
#pragma once

#include <string>
#include <vector>

namespace flare {

// See Server::ListenOn.
struct TlsServerOptions {
  // The server's certificate followed by its intermediates, and its key, which has no password.
  std::string certificate_file = {};
  std::string private_key_file = {};

  // If set, every client must show a certificate that one of these authorities vouches for.
  std::string client_ca_file = {};
};

// See RpcChannel::Options.
struct TlsClientOptions {
  // The authorities to trust, be they roots or intermediates. Empty: those of the system.
  std::string ca_file = {};

  // For a server that asks who the client is. Both or neither.
  std::string certificate_file = {};
  std::string private_key_file = {};

  // The name that the server's certificate must have. Empty: the host as the URI names it.
  std::string server_name = {};

  // Accepts any certificate, so whoever is on the path can read and change everything.
  bool insecure_skip_verification = false;
};

// What a client's verified certificate says.
struct PeerIdentity {
  std::string subject;  // As in "CN=billing,O=Example" (RFC 2253).
  std::string common_name;
  // Its subject alternative names. A SPIFFE ID is a URI.
  std::vector<std::string> dns_names;
  std::vector<std::string> uris;
};

}  // namespace flare
