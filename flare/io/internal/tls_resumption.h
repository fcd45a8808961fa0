// Lets a peer that was verified a short while ago connect again without certificates.
//
// A resumed handshake verifies nothing, so a session may be resumed only while a full handshake
// would come to the same verdict. That depends on three things:
//
//   The time.   A full handshake gives its session an end: an hour later, or when a certificate of
//               either side expires if that is sooner. The end travels inside the session, so
//               sessions that come from resuming it have the same end.
//   The files.  The keys of tickets and a client's sessions belong to one SSL_CTX, and new files
//               make a new one. What a handshake on the old one adds later, the new one never sees.
//   The name.   A client keeps a session under the address and the name that it has verified.
#pragma once

#include <string>

#include "flare/io/internal/tls_context.h"

namespace flare::internal {

// Before `context` is used. False without memory.
bool EnableResumption(ssl_ctx_st* context, bool is_server);

// Erases the keys or sessions of a context that has been replaced, as open connections keep that
// alive. Any thread may call it.
void ForgetSessions(ssl_ctx_st* context);

// For a client, before its handshake: offers a session that came from `server`, if there is one,
// and keeps new ones under that name. `server` must outlive `connection`.
void OfferSession(ssl_st* connection, const std::string* server);

// For a client, once its handshake has succeeded.
void KeepSession(ssl_st* connection);
// And if it has failed: a server that cannot bear resumption gets a full handshake next.
void ForgetServer(ssl_st* connection);

}  // namespace flare::internal
