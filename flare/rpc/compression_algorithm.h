#pragma once

#include <cstdint>

namespace flare::rpc {

// How a message is compressed. The numbers are those of flare://. HTTP and gRPC have only gzip,
// and baidu-std has gzip and Snappy.
enum CompressionAlgorithm : uint8_t {
  COMPRESSION_ALGORITHM_NONE = 1,
  COMPRESSION_ALGORITHM_GZIP = 2,
  COMPRESSION_ALGORITHM_LZ4_FRAME = 3,
  COMPRESSION_ALGORITHM_SNAPPY = 4,
  COMPRESSION_ALGORITHM_ZSTD = 5,
};

}  // namespace flare::rpc
