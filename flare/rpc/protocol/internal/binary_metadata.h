// Metadata in the meta of a binary frame: a repeated field, each of whose entries has a name (1), a
// value (2), and a mark (1000) if it is a trailer. That is also a protobuf map of strings.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/http/headers.h"
#include "flare/rpc/internal/call/response_metadata.h"

namespace flare::internal {

class ServerCall;

// `field` is the number of the repeated field. Readers skip other fields, and reserved names.

std::string WriteRequestMetadata(uint32_t field, const HttpHeaders& metadata);
// Fails the call if it is malformed.
void ReadRequestMetadata(uint32_t field, std::string_view bytes, ServerCall& call);

// Either part may be null. The details of `status` are one more entry. Fails if the metadata is too
// large for a meta.
Expected<std::string, Status> WriteResponseMetadata(uint32_t field, const HttpHeaders* headers,
                                                    const HttpHeaders* trailers,
                                                    const Status& status);
// Leaves `metadata` alone if `bytes` is empty. Adds any details to `status`.
Status ReadResponseMetadata(uint32_t field, std::string_view bytes,
                            std::unique_ptr<ResponseMetadata>* metadata, Status* status);

}  // namespace flare::internal
