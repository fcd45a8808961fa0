#include "flare/rpc/protocol/internal/http/filter_pass.h"

#include <fmt/core.h>

#include <string>

#include "flare/base/internal/text.h"
#include "flare/http/internal/heads.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxReasonBytes = 2048;

// Moves the fields that can be metadata.
void TakeMetadata(HttpHeaders* fields, HttpHeaders* metadata) {
  HttpHeaders reserved;
  for (const auto& [name, value] : *fields) {
    (IsReservedMetadataName(name) ? reserved : *metadata).Append(name, value);
  }
  *fields = std::move(reserved);
}

Status FailureOf(const HttpResponse& answer) {
  std::string reason(Trim(Truncate(answer.body(), kMaxReasonBytes)));
  if (reason.empty() || !IsUtf8(reason)) {
    reason = fmt::format("an HTTP filter answered {} {}", static_cast<int>(answer.status()),
                         ToStringView(answer.status()));
  }
  return Status(FailureOfHttpStatus(answer.status()), std::move(reason));
}

}  // namespace

void FilterPass::PutOffFailure(ServerCall& call) {
  failure_ = call.status();
  call.Fail({});
  if (!call.method()) call.SetMethod(call.connection().server().http_routes().NotFound());
}

bool FilterPass::Run(ServerCall& call) {
  HttpServerContext context = ContextOf(call);
  request_.set_body(std::exchange(call.request(), {}));
  answered_ = !call.connection().server().http_routes().RunFilters(&request_, &response_, &context);
  if (!response_.headers().empty()) {
    TakeMetadata(&response_.headers(), &call.MakeResponseMetadata().headers);
  }
  if (answered_ && !IsFinal(response_.status())) {
    response_.set_status(HttpStatus::InternalServerError);
  }
  call.Fail(answered_ ? FailureOf(response_) : std::move(failure_));
  call.ClearMetadata();
  for (const auto& [name, value] : request_.headers()) call.AddMetadata(name, value);
  call.request() = request_.noncontiguous_body();
  query_ = request_.query();
  request_ = {};
  return call.status().ok();
}

}  // namespace flare::internal
