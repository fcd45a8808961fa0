#include "flare/rpc/internal/call/compression.h"

#define ZLIB_CONST
#include <fmt/core.h>
#include <lz4frame.h>
#include <snappy.h>
#include <sys/uio.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/logging.h"

namespace flare::internal {
namespace {

using Bytes = NoncontiguousBuffer;

constexpr int kZlibWindowBits = 15;
constexpr int kGzipWindowBits = kZlibWindowBits + 16;
// A caller waits for this, so the fastest levels.
constexpr int kZlibLevel = 1;
constexpr int kZlibMemoryLevel = 8;
constexpr int kZstdLevel = 1;
// A zstd frame names the window that its reader must allocate. RFC 8878 asks for up to 8 MiB.
constexpr int kMaxZstdWindowLog = 23;

Status Malformed(std::string why) { return Status(EBADMSG, std::move(why)); }
Status TooLarge() { return Status(EMSGSIZE); }

// Valid arguments leave these libraries only one way to fail.
void RequireMemory(bool got_it) {
  if (!got_it) throw std::bad_alloc();
}

// What a streaming coder did with the input and the space that it was offered.
struct Step {
  size_t read = 0;
  size_t written = 0;
  bool ended = false;  // A frame is complete, and all of it is written.
  const char* error = nullptr;
};

// Runs `bytes` through `coder`. Frames may follow one another, as they may in a file.
template <class Coder>
Expected<Bytes, Status> Pump(Coder coder, Bytes bytes, size_t max_bytes = SIZE_MAX) {
  Bytes out;
  for (;;) {
    const std::string_view in = bytes.FirstContiguous();
    const std::span<char> space = out.Reserve(1, std::max(bytes.ByteSize(), out.ByteSize()));
    const Step step = coder.Run(in, /*last=*/in.size() == bytes.ByteSize(), space);
    out.Commit(step.written);
    if (step.read != 0) bytes.Skip(step.read);
    if (step.error) return Malformed(step.error);
    if (out.ByteSize() > max_bytes) return TooLarge();
    if (step.ended && bytes.Empty()) return out;
    if (step.read == 0 && step.written == 0) return Malformed("it is cut short");
  }
}

class Zlib {
 public:
  enum Direction : uint8_t { kDeflate, kInflate };

  Zlib(Direction direction, CompressionAlgorithm algorithm) : direction_(direction) {
    const int bits = algorithm == kZlibCompression ? kZlibWindowBits : kGzipWindowBits;
    RequireMemory(Z_OK == (direction == kInflate
                               ? inflateInit2(&stream_, bits)
                               : deflateInit2(&stream_, kZlibLevel, Z_DEFLATED, bits,
                                              kZlibMemoryLevel, Z_DEFAULT_STRATEGY)));
  }
  Zlib(const Zlib&) = delete;
  Zlib& operator=(const Zlib&) = delete;
  ~Zlib() { direction_ == kInflate ? inflateEnd(&stream_) : deflateEnd(&stream_); }

  Step Run(std::string_view in, bool last, std::span<char> out) {
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int result = direction_ == kInflate ? inflate(&stream_, Z_NO_FLUSH)
                                              : deflate(&stream_, last ? Z_FINISH : Z_NO_FLUSH);
    Step step{in.size() - stream_.avail_in, out.size() - stream_.avail_out, result == Z_STREAM_END};
    if (step.ended) {
      if (direction_ == kInflate) inflateReset(&stream_);
    } else if (result != Z_OK && result != Z_BUF_ERROR) {
      step.error = stream_.msg ? stream_.msg : zError(result);
    }
    return step;
  }

 private:
  const Direction direction_;
  z_stream stream_{};
};

Step ZstdStep(size_t result, const ZSTD_inBuffer& from, const ZSTD_outBuffer& to, bool may_end) {
  return {from.pos, to.pos, may_end && result == 0,
          ZSTD_isError(result) ? ZSTD_getErrorName(result) : nullptr};
}

class ZstdWriter {
 public:
  // Knowing the size, zstd takes no more memory than that needs.
  explicit ZstdWriter(size_t bytes) {
    RequireMemory(context_ != nullptr);
    ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, kZstdLevel);
    ZSTD_CCtx_setPledgedSrcSize(context_.get(), bytes);
  }

  Step Run(std::string_view in, bool last, std::span<char> out) {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t result =
        ZSTD_compressStream2(context_.get(), &to, &from, last ? ZSTD_e_end : ZSTD_e_continue);
    return ZstdStep(result, from, to, last);
  }

 private:
  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context_{ZSTD_createCCtx(), ZSTD_freeCCtx};
};

class ZstdReader {
 public:
  ZstdReader() {
    RequireMemory(context_ != nullptr);
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, kMaxZstdWindowLog);
  }

  Step Run(std::string_view in, bool /*last*/, std::span<char> out) {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    return ZstdStep(result, from, to, /*may_end=*/true);
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

class Lz4Reader {
 public:
  Lz4Reader() {
    RequireMemory(!LZ4F_isError(LZ4F_createDecompressionContext(&context_, LZ4F_VERSION)));
  }
  Lz4Reader(const Lz4Reader&) = delete;
  Lz4Reader& operator=(const Lz4Reader&) = delete;
  ~Lz4Reader() { LZ4F_freeDecompressionContext(context_); }

  Step Run(std::string_view in, bool /*last*/, std::span<char> out) {
    Step step{in.size(), out.size()};
    const size_t result = LZ4F_decompress(context_, out.data(), &step.written,
                                          in.empty() ? "" : in.data(), &step.read, nullptr);
    if (LZ4F_isError(result)) return {.error = LZ4F_getErrorName(result)};
    step.ended = result == 0;
    return step;
  }

 private:
  LZ4F_dctx* context_ = nullptr;
};

// LZ4 writes only where there is room for its worst case, so it cannot be pumped.
Bytes WriteLz4(const Bytes& bytes) {
  LZ4F_cctx* context = nullptr;
  RequireMemory(!LZ4F_isError(LZ4F_createCompressionContext(&context, LZ4F_VERSION)));
  const std::unique_ptr<LZ4F_cctx, decltype(&LZ4F_freeCompressionContext)> owner(
      context, LZ4F_freeCompressionContext);
  LZ4F_preferences_t preferences{};
  preferences.autoFlush = 1;
  const size_t room =
      LZ4F_HEADER_SIZE_MAX +
      LZ4F_compressBound(std::min(bytes.ByteSize(), BufferBlock::kLargeBytes), &preferences);
  const auto scratch = std::make_unique_for_overwrite<char[]>(room);
  Bytes out;
  const auto keep = [&](size_t written) {
    RequireMemory(!LZ4F_isError(written));
    out.Append({scratch.get(), written});
  };
  keep(LZ4F_compressBegin(context, scratch.get(), room, &preferences));
  for (const std::string_view slice : bytes) {
    keep(LZ4F_compressUpdate(context, scratch.get(), room, slice.data(), slice.size(), nullptr));
  }
  keep(LZ4F_compressEnd(context, scratch.get(), room, nullptr));
  return out;
}

// Snappy's streaming interface needs subclasses, which do not link where it is built without RTTI.
std::string_view Contiguous(const Bytes& bytes, std::string* copy) {
  const std::string_view first = bytes.FirstContiguous();
  return first.size() == bytes.ByteSize() ? first : std::string_view(*copy = FlattenSlow(bytes));
}

Bytes WriteSnappy(const Bytes& bytes) {
  std::string copy;
  const std::string_view in = Contiguous(bytes, &copy);
  const auto out = std::make_unique_for_overwrite<char[]>(snappy::MaxCompressedLength(in.size()));
  size_t size = 0;
  snappy::RawCompress(in.data(), in.size(), out.get(), &size);
  return CreateBufferSlow({out.get(), size});
}

Expected<Bytes, Status> ReadSnappy(const Bytes& bytes, size_t max_bytes) {
  std::string copy;
  const std::string_view in = Contiguous(bytes, &copy);
  size_t size = 0;
  // The size is believed only after a pass that writes nothing has confirmed it.
  if (!snappy::GetUncompressedLength(in.data(), in.size(), &size) ||
      !snappy::IsValidCompressedBuffer(in.data(), in.size())) {
    return Malformed("it is corrupt or cut short");
  }
  if (size > max_bytes) return TooLarge();
  Bytes out;
  std::vector<iovec> pieces;
  while (const size_t left = size - out.ByteSize()) {
    const std::span<char> space = out.Reserve(1, left);
    out.Commit(pieces.emplace_back(iovec{space.data(), std::min(space.size(), left)}).iov_len);
  }
  if (size == 0 ||
      snappy::RawUncompressToIOVec(in.data(), in.size(), pieces.data(), pieces.size())) {
    return out;
  }
  return Malformed("it is corrupt");
}

Expected<Bytes, Status> Expand(CompressionAlgorithm algorithm, Bytes bytes, size_t max_bytes) {
  if (bytes.Empty()) return bytes;
  if (algorithm == rpc::COMPRESSION_ALGORITHM_GZIP || algorithm == kZlibCompression) {
    return Pump(Zlib(Zlib::kInflate, algorithm), std::move(bytes), max_bytes);
  }
  if (algorithm == rpc::COMPRESSION_ALGORITHM_LZ4_FRAME) {
    return Pump(Lz4Reader(), std::move(bytes), max_bytes);
  }
  if (algorithm == rpc::COMPRESSION_ALGORITHM_SNAPPY) return ReadSnappy(bytes, max_bytes);
  if (algorithm == rpc::COMPRESSION_ALGORITHM_ZSTD) {
    return Pump(ZstdReader(), std::move(bytes), max_bytes);
  }
  return Malformed("there is no such algorithm");
}

Bytes Compressed(Expected<Bytes, Status> result) {
  RequireMemory(result.has_value());
  return std::move(*result);
}

}  // namespace

std::string_view NameOf(CompressionAlgorithm algorithm) {
  constexpr std::string_view kNames[] = {"unknown", "none", "gzip", "lz4-frame",
                                         "snappy",  "zstd", "zlib"};
  return kNames[algorithm < std::size(kNames) ? algorithm : 0];
}

CompressionAlgorithm CallCompression::Preferred() const {
  for (const CompressionAlgorithm algorithm :
       {request.algorithm, rpc::COMPRESSION_ALGORITHM_ZSTD, rpc::COMPRESSION_ALGORITHM_LZ4_FRAME,
        rpc::COMPRESSION_ALGORITHM_SNAPPY, rpc::COMPRESSION_ALGORITHM_GZIP}) {
    if (algorithm != kUncompressed && (acceptable & MaskOf(algorithm))) return algorithm;
  }
  return kUncompressed;
}

Bytes Compress(CompressionAlgorithm algorithm, const Bytes& bytes) {
  if (bytes.Empty() || algorithm == kUncompressed) return bytes;
  if (algorithm == rpc::COMPRESSION_ALGORITHM_LZ4_FRAME) return WriteLz4(bytes);
  if (algorithm == rpc::COMPRESSION_ALGORITHM_SNAPPY) return WriteSnappy(bytes);
  if (algorithm == rpc::COMPRESSION_ALGORITHM_ZSTD) {
    return Compressed(Pump(ZstdWriter(bytes.ByteSize()), bytes));
  }
  FLARE_CHECK(algorithm == rpc::COMPRESSION_ALGORITHM_GZIP || algorithm == kZlibCompression,
              "{} is no CompressionAlgorithm", static_cast<int>(algorithm));
  return Compressed(Pump(Zlib(Zlib::kDeflate, algorithm), bytes));
}

Status Decompress(Packing packing, size_t max_bytes, Bytes* message, Bytes* attachment) {
  if (packing.algorithm == kUncompressed) return {};
  size_t room = max_bytes;
  if (attachment && !packing.covers_attachment) {
    room -= std::min(room, attachment->ByteSize());
    attachment = nullptr;
  }
  for (Bytes* part : {message, attachment}) {
    if (!part) continue;
    auto expanded = Expand(packing.algorithm, std::move(*part), room);
    if (!expanded && expanded.error().code() == EMSGSIZE) {
      return Status(EMSGSIZE, fmt::format("once decompressed, it exceeds the limit of {} bytes "
                                          "(maximum_packet_size)",
                                          max_bytes));
    }
    if (!expanded) {
      return Malformed(fmt::format("its {} is not valid {}: {}",
                                   part == message ? "message" : "attachment",
                                   NameOf(packing.algorithm), expanded.error().message()));
    }
    *part = std::move(*expanded);
    room -= part->ByteSize();
  }
  return {};
}

}  // namespace flare::internal
