#include "flare/rpc/protocol/internal/baidu/codec.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <array>

#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/baidu/frame.h"
#include "flare/rpc/protocol/internal/binary_metadata.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxAttachmentBytes = INT32_MAX - kMaxMetaBytes;
constexpr size_t kMaxNameBytes = 512;

// By their number on the wire. None covers the attachment.
constexpr std::array kCompressions = {kUncompressed, rpc::COMPRESSION_ALGORITHM_SNAPPY,
                                      rpc::COMPRESSION_ALGORITHM_GZIP, kZlibCompression};

// kCompressions.size() if the protocol lacks it.
uint64_t NumberOf(CompressionAlgorithm algorithm) {
  return std::find(kCompressions.begin(), kCompressions.end(), algorithm) - kCompressions.begin();
}

Status ReadPacking(const BaiduMeta& meta, Packing* packing) {
  if (meta.compression >= kCompressions.size()) {
    return Status(rpc::STATUS_NOT_SUPPORTED,
                  fmt::format("compress_type {} is unknown", meta.compression));
  }
  packing->algorithm = kCompressions[meta.compression];
  return {};
}

// By their number on the wire. The standard parser reads brpc's own JSON (1) too, and the reply to
// that says that it is standard.
constexpr std::array kEncodings = {Encoding::kBinary, Encoding::kJson, Encoding::kJson,
                                   Encoding::kText};

uint64_t ContentTypeOf(Encoding encoding) {
  if (encoding == Encoding::kBinary) return 0;
  return encoding == Encoding::kJson ? 2 : 3;
}

constexpr int kInternalError = 2001;
constexpr int kStopping = 2003;
constexpr int kOverLimit = 2004;
constexpr std::pair<int, int> kOursAndTheirs[] = {
    {rpc::STATUS_SERVICE_NOT_FOUND, 1001}, {rpc::STATUS_METHOD_NOT_FOUND, 1002},
    {rpc::STATUS_PARSE_REQUEST, 1003},     {rpc::STATUS_TIMEOUT, 1008},
    {rpc::STATUS_FAILED, kInternalError},  {rpc::STATUS_OUT_OF_SERVICE, kStopping},
    {rpc::STATUS_OVERLOADED, kOverLimit}};

// brpc's client sends such a call again, whatever it does.
bool IsRefusal(int their_code) { return their_code == kStopping || their_code == kOverLimit; }

int TheirCode(int code, bool never_started) {
  int their_code = code > rpc::STATUS_RESERVED_MAX ? code : kInternalError;
  for (const auto& [ours, theirs] : kOursAndTheirs) {
    if (ours == code) their_code = theirs;
  }
  return IsRefusal(their_code) && !never_started ? kInternalError : their_code;
}

int OurCode(const BaiduMeta& meta) {
  if (meta.flare_status != 0) return meta.flare_status;
  for (const auto& [ours, theirs] : kOursAndTheirs) {
    if (theirs == meta.error_code) return ours;
  }
  // Below that, brpc's codes are errnos, which must not pass for ours.
  return meta.error_code > rpc::STATUS_RESERVED_MAX ? meta.error_code : rpc::STATUS_FAILED;
}

class BaiduCall final : public ServerCall {
 public:
  BaiduCall(ServerConnection& connection, const BaiduMeta& meta)
      : ServerCall(connection), id_(meta.id) {
    FindMethod(meta);
    SetTimeout(std::max(meta.timeout_ms, 0));
    compression().acceptable =
        MaskOf(rpc::COMPRESSION_ALGORITHM_SNAPPY) | MaskOf(rpc::COMPRESSION_ALGORITHM_GZIP);
    if (Status read = ReadPacking(meta, &compression().request); !read.ok()) Fail(std::move(read));
    if (meta.content_type != 0) {
      meta.content_type < kEncodings.size()
          ? set_encoding(kEncodings[meta.content_type])
          : Fail(Status(rpc::STATUS_NOT_SUPPORTED,
                        fmt::format("content_type {} is unknown", meta.content_type)));
    }
    if (!meta.among_user_fields.empty()) {
      ReadRequestMetadata(BaiduMeta::kUserFields, meta.among_user_fields, *this);
    }
  }

 private:
  void FindMethod(const BaiduMeta& meta) {
    char buffer[2 * kMaxNameBytes + 1];
    size_t size = meta.service.copy(buffer, kMaxNameBytes);
    buffer[size++] = '.';
    size += meta.method.copy(buffer + size, kMaxNameBytes);
    const std::string_view name(buffer, size);
    const Method* method = connection().FindMethod(name);
    // As old clients write it.
    if (!method) method = connection().server().methods().FindWithoutPackage(name);
    method ? SetMethod(method) : Fail(MethodTable::NotFound(name));
  }

  void WriteReply(const Payload& response) override {
    if (!response_metadata()) [[likely]]
      return Write(response, {});
    const auto written =
        WriteResponseMetadata(BaiduMeta::kUserFields, &response_metadata()->headers,
                              &response_metadata()->trailers, status());
    if (!written) Fail(written.error());
    Write(response, written ? *written : std::string_view());
  }

  void Write(const Payload& response, std::string_view metadata) {
    const NoncontiguousBuffer& attachment = controller().GetResponseAttachment();
    if (attachment.ByteSize() > kMaxAttachmentBytes) {
      Fail(Status(rpc::STATUS_SERIALIZE_RESPONSE, "the attachment exceeds 2 GiB"));
    }
    BaiduMeta meta;
    meta.kind = BaiduMeta::Kind::kResponse;
    meta.id = id_;
    meta.user_fields = metadata;
    if (status().ok()) {
      meta.content_type = ContentTypeOf(encoding());
      if (response.size() != 0) meta.compression = NumberOf(compression().reply);
      const BaiduHead head(meta, response.size(), attachment.ByteSize());
      SendFrame(connection(), head.bytes(), response, attachment);
      return;
    }
    meta.error_code = TheirCode(status().code(), never_started());
    meta.error_text = status().message();
    meta.flare_status = status().code();
    meta.never_started = never_started();
    connection().Write(BaiduHead(meta, 0, 0).bytes());
  }

  const uint64_t id_;
};
static_assert(sizeof(BaiduCall) <= ServerCall::kMaxPooledBytes);

class BaiduServerCodec final : public ServerCodec {
 public:
  explicit BaiduServerCodec(ServerConnection& connection) : connection_(connection) {}

  Status Decode(NoncontiguousBuffer& input) override {
    const size_t max_bytes = connection_.server().options().maximum_packet_size;
    BaiduFrameReader frames(input, max_bytes, &bytes_to_skip_);
    while (frames.Next()) {
      if (frames.meta().kind != BaiduMeta::Kind::kRequest) {
        return BrokenFrame(BaiduFormat::kName, "is not a request");
      }
      auto call = std::make_unique<BaiduCall>(connection_, frames.meta());
      if (frames.oversized()) call->Fail(OversizedFrame(*frames.oversized(), max_bytes));
      frames.Take(&call->request(), &call->request_attachment());
      connection_.Dispatch(std::move(call));
    }
    return frames.error();
  }

 private:
  ServerConnection& connection_;
  uint64_t bytes_to_skip_ = 0;
};

class BaiduClientCodec final : public ClientCodec {
 public:
  explicit BaiduClientCodec(ClientConnection& connection) : connection_(connection) {}

  Status Send(const Attempt& attempt) override {
    const auto& request = attempt.request_as<MethodRequest>();
    if (NumberOf(request.compression) == kCompressions.size()) {
      return Status(rpc::STATUS_NOT_SUPPORTED, "baidu-std:// carries neither LZ4 nor zstd");
    }
    if (request.attachment->ByteSize() > kMaxAttachmentBytes) {
      return Status(rpc::STATUS_SERIALIZE_REQUEST, "the attachment exceeds 2 GiB");
    }
    BaiduMeta meta;
    meta.kind = BaiduMeta::Kind::kRequest;
    meta.id = attempt.id;
    meta.service = request.method.service()->full_name();
    meta.method = request.method.name();
    meta.timeout_ms = static_cast<int32_t>(attempt.TimeoutMs());
    std::string metadata;
    if (!request.metadata->empty()) {
      meta.user_fields = metadata = WriteRequestMetadata(BaiduMeta::kUserFields, *request.metadata);
    }
    if (request.body.size() != 0) meta.compression = NumberOf(request.compression);
    const BaiduHead head(meta, request.body.size(), request.attachment->ByteSize());
    SendFrame(connection_, head.bytes(), request.body, *request.attachment);
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    const size_t max_bytes = connection_.options().max_reply_bytes;
    BaiduFrameReader frames(input, max_bytes, &bytes_to_skip_);
    while (frames.Next()) {
      const BaiduMeta& meta = frames.meta();
      if (meta.kind == BaiduMeta::Kind::kRequest) {
        return BrokenFrame(BaiduFormat::kName, "is not a reply");
      }
      if (meta.error_code == kStopping && NeverRan(meta)) connection_.Retire();
      Attempt* attempt = connection_.Claim(meta.id);
      if (!attempt) {
        frames.Take(nullptr, nullptr);
        continue;
      }
      ReadOutcome(meta, attempt);
      if (frames.oversized()) attempt->status = OversizedReply(*frames.oversized(), max_bytes);
      frames.Take(&attempt->response, &attempt->attachment);
      attempt->done.Wake();
    }
    return frames.error();
  }

 private:
  // Our server says so itself, and always adds its exact code.
  static bool NeverRan(const BaiduMeta& meta) {
    return meta.flare_status != 0 ? meta.never_started : IsRefusal(meta.error_code);
  }

  static void ReadOutcome(const BaiduMeta& meta, Attempt* attempt) {
    if (meta.error_code != 0) {
      attempt->status = Status(OurCode(meta), std::string(meta.error_text));
      attempt->never_ran = NeverRan(meta);
    } else if (meta.content_type != 0) {
      attempt->status = Status(
          rpc::STATUS_PARSE_RESPONSE,
          fmt::format("the reply to a binary request has content_type {}", meta.content_type));
    } else {
      attempt->status = ReadPacking(meta, &attempt->packing);
    }
    if (meta.among_user_fields.empty()) return;
    Status read = ReadResponseMetadata(BaiduMeta::kUserFields, meta.among_user_fields,
                                       &attempt->response_metadata, &attempt->status);
    if (attempt->status.ok()) attempt->status = std::move(read);
  }

  ClientConnection& connection_;
  uint64_t bytes_to_skip_ = 0;
};

}  // namespace

Protocol::Match DetectBaidu(std::string_view prefix) {
  return MatchMagic(prefix, BaiduFormat::kMagic);
}

std::unique_ptr<ServerCodec> NewBaiduServerCodec(ServerConnection& connection) {
  return std::make_unique<BaiduServerCodec>(connection);
}

std::unique_ptr<ClientCodec> NewBaiduClientCodec(ClientConnection& connection) {
  return std::make_unique<BaiduClientCodec>(connection);
}

}  // namespace flare::internal
