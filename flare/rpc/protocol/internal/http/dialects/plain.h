// What the two kinds of plain request share. plain.cc has those whose bodies are whole, and
// plain_stream.cc those whose handler streams.
#pragma once

#include <memory>

#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/protocol/internal/http/exchange.h"

namespace flare::internal {

// It has neither its request nor its method yet. It starts at once, unless it is to come `whole`.
std::unique_ptr<StreamingHttpCall> NewPlainStreamCall(HttpExchange& exchange,
                                                      const HttpRequestHead& head, bool whole);

// For a handler that has given `response` a status which cannot be sent: logs that, and returns
// what the call fails with.
Status ReportBadStatus(const ServerCall& call, const HttpResponse& response);

}  // namespace flare::internal
