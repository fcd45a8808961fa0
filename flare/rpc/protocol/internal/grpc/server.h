// What gRPC's server shares with the dialects that derive from it, gRPC-Web and Connect. All three
// have the same paths and the same records.
#pragma once

#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/protocol/internal/http/exchange.h"

namespace flare::internal {

// A call's compression().request is what its head declares, until a record says more.
extern const HttpFraming kRecords;

// Gives `call` its timeout, its compression and its metadata, or fails it.
void ReadGrpcFields(const HttpRequestHead& head, ServerCall& call);

// The status of a call that has failed, as its client should see it.
Status FailureToReport(const HttpExchange& exchange, const ServerCall& call);
// The trailers that report it, with those of the handler.
HttpHeaders GrpcFailureTrailers(const HttpExchange& exchange, const ServerCall& call);

// Sends the first part of a response without trailers, behind a head with `fields` and the metadata
// of `call`. If that is also the last part, the head says how long it is.
void SendWithHead(HttpExchange& exchange, const ServerCall& call, HttpHeaders fields,
                  HttpOutput&& output);

// Its stream is given whole records.
class RecordStreamingCall : public StreamingExchangeCall {
 public:
  using StreamingExchangeCall::StreamingExchangeCall;

 protected:
  // The head allows gzip whenever the client does, as the handler chooses for each message.
  bool may_gzip() { return compression().acceptable != 0; }
  // The record of a message for Send, and that of one for WriteEnd, which may be null.
  NoncontiguousBuffer RecordOf(const Payload& message) const {
    return PackGrpcRecord(message, ChooseCompression() != kUncompressed);
  }
  NoncontiguousBuffer LastRecordOf(const Payload* message) {
    return message ? MakeGrpcRecord(*message, compression().reply != kUncompressed)
                   : NoncontiguousBuffer();
  }

 private:
  Status Unwrap(NoncontiguousBuffer* message) final;
};

}  // namespace flare::internal
