#include "flare/rpc/protocol/internal/baidu/codec.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <array>

#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/baidu/frame.h"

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

constexpr int kInternalError = 2001;
constexpr std::pair<int, int> kOursAndTheirs[] = {
    {rpc::STATUS_SERVICE_NOT_FOUND, 1001}, {rpc::STATUS_METHOD_NOT_FOUND, 1002},
    {rpc::STATUS_PARSE_REQUEST, 1003},     {rpc::STATUS_TIMEOUT, 1008},
    {rpc::STATUS_FAILED, kInternalError},  {rpc::STATUS_OUT_OF_SERVICE, 2003},
    {rpc::STATUS_OVERLOADED, 2004}};

int TheirCode(int code) {
  for (const auto& [ours, theirs] : kOursAndTheirs) {
    if (ours == code) return theirs;
  }
  return code > rpc::STATUS_RESERVED_MAX ? code : kInternalError;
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
  }

 private:
  void FindMethod(const BaiduMeta& meta) {
    char buffer[2 * kMaxNameBytes + 1];
    size_t size = meta.service.copy(buffer, kMaxNameBytes);
    buffer[size++] = '.';
    size += meta.method.copy(buffer + size, kMaxNameBytes);
    const std::string_view name(buffer, size);
    const MethodTable& methods = connection().server().methods();
    const Method* method = methods.Find(name);
    if (!method) method = methods.FindWithoutPackage(name);  // As old clients write it.
    method ? SetMethod(method) : Fail(MethodTable::NotFound(name));
  }

  void WriteReply(const Payload& response) override {
    const NoncontiguousBuffer& attachment = controller().GetResponseAttachment();
    if (attachment.ByteSize() > kMaxAttachmentBytes) {
      Fail(Status(rpc::STATUS_SERIALIZE_RESPONSE, "the attachment exceeds 2 GiB"));
    }
    BaiduMeta meta;
    meta.kind = BaiduMeta::Kind::kResponse;
    meta.id = id_;
    if (status().ok()) {
      if (response.size() != 0) meta.compression = NumberOf(compression().reply);
      const BaiduHead head(meta, response.size(), attachment.ByteSize());
      SendFrame(connection(), head.bytes(), response, attachment);
      return;
    }
    meta.error_code = TheirCode(status().code());
    meta.error_text = status().message();
    meta.flare_status = status().code();
    meta.never_started = never_started();
    connection().Write(BaiduHead(meta, 0, 0).bytes());
  }

  const uint64_t id_;
};

class BaiduServerCodec final : public ServerCodec {
 public:
  explicit BaiduServerCodec(ServerConnection& connection) : connection_(connection) {}

  Status Decode(NoncontiguousBuffer& input) override {
    BaiduFrameReader frames(input, connection_.server().options().maximum_packet_size);
    while (frames.Next()) {
      if (frames.meta().kind != BaiduMeta::Kind::kRequest) {
        return BrokenFrame(BaiduFormat::kName, "is not a request");
      }
      auto call = std::make_unique<BaiduCall>(connection_, frames.meta());
      frames.Take(&call->request(), &call->request_attachment());
      connection_.Dispatch(std::move(call));
    }
    if (frames.too_large_with_meta() && frames.meta().kind == BaiduMeta::Kind::kRequest) {
      auto call = std::make_unique<BaiduCall>(connection_, frames.meta());
      call->Fail(frames.error());
      connection_.Dispatch(std::move(call));
    }
    return frames.error();
  }

 private:
  ServerConnection& connection_;
};

class BaiduClientCodec final : public ClientCodec {
 public:
  explicit BaiduClientCodec(ClientConnection& connection) : connection_(connection) {}

  Status Send(const Attempt& attempt) override {
    const auto& request = attempt.request_as<MethodRequest>();
    // A trace is dropped: it must not fail a call that would work without one.
    if (!IsOnlyTraceContext(*request.metadata) ||
        NumberOf(request.compression) == kCompressions.size()) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    "baidu-std:// carries no metadata, and neither LZ4 nor zstd");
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
    if (request.body.size() != 0) meta.compression = NumberOf(request.compression);
    const BaiduHead head(meta, request.body.size(), request.attachment->ByteSize());
    SendFrame(connection_, head.bytes(), request.body, *request.attachment);
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    BaiduFrameReader frames(input, ClientConnection::kMaxReplyBytes);
    while (frames.Next()) {
      const BaiduMeta& meta = frames.meta();
      if (meta.kind == BaiduMeta::Kind::kRequest) {
        return BrokenFrame(BaiduFormat::kName, "is not a reply");
      }
      Attempt* attempt = connection_.Claim(meta.id);
      if (!attempt) {
        frames.Take(nullptr, nullptr);
        continue;
      }
      attempt->status = meta.error_code != 0 ? Status(OurCode(meta), std::string(meta.error_text))
                                             : ReadPacking(meta, &attempt->packing);
      attempt->never_ran = meta.error_code != 0 && meta.never_started;
      frames.Take(&attempt->response, &attempt->attachment);
      attempt->done.Wake();
    }
    return frames.error();
  }

 private:
  ClientConnection& connection_;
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
