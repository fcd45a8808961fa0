// Compression, for every protocol. A codec only reads and writes the name of the algorithm; the
// work is done on the call's fiber, since it may take far too long for a connection's strand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/status.h"
#include "flare/rpc/compression_algorithm.h"

namespace flare::internal {

using rpc::CompressionAlgorithm;

inline constexpr CompressionAlgorithm kUncompressed = rpc::COMPRESSION_ALGORITHM_NONE;
// RFC 1950, which HTTP calls "deflate". Peers may send it; users cannot choose it.
inline constexpr CompressionAlgorithm kZlibCompression{6};

// A set of algorithms, as flare:// writes it.
using CompressionMask = uint8_t;
constexpr CompressionMask MaskOf(CompressionAlgorithm algorithm) {
  return algorithm < 8 ? 1U << algorithm : 0;
}
inline constexpr CompressionMask kGzipMask = MaskOf(rpc::COMPRESSION_ALGORITHM_GZIP);

// As in "lz4-frame".
std::string_view NameOf(CompressionAlgorithm algorithm);

// How a request or a reply arrived.
struct Packing {
  CompressionAlgorithm algorithm = kUncompressed;
  bool covers_attachment = false;
};

// What a server knows of one call's compression.
struct CallCompression {
  // What a reply is best compressed with, and what it gets if its handler asks for `wanted`.
  CompressionAlgorithm Preferred() const;
  CompressionAlgorithm Choose(CompressionAlgorithm wanted) const {
    return wanted == kUncompressed || (acceptable & MaskOf(wanted)) ? wanted : Preferred();
  }

  // From the codec.
  Packing request;
  CompressionMask acceptable = 0;  // Only algorithms that the protocol has.
  // For the codec.
  CompressionAlgorithm reply = kUncompressed;
  bool request_too_large = false;
  bool last_read_was_compressed = false;  // On a stream. It is the reader's.
};

// Empty bytes stay empty, in both directions, and so does anything under kUncompressed stay as it
// is. Compress throws std::bad_alloc if a library finds no memory.
NoncontiguousBuffer Compress(CompressionAlgorithm algorithm, const NoncontiguousBuffer& bytes);

// Replaces the parts by what they stand for, which together must fit in `max_bytes`. Memory follows
// the bytes produced, whatever the input announces. `attachment` may be null. A failure's code is
// EMSGSIZE or EBADMSG, and its message names the cause.
Status Decompress(Packing packing, size_t max_bytes, NoncontiguousBuffer* message,
                  NoncontiguousBuffer* attachment = nullptr);

}  // namespace flare::internal
