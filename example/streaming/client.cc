// Calls the methods of streaming_server.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include "archive.flare.pb.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"

DEFINE_string(server_addr, "flare://127.0.0.1:5567", "The server to call.");
DEFINE_uint64(bytes, 1 << 20, "How much to download and to upload.");
DEFINE_uint32(pause_us, 0, "Be a slow reader: wait this long after each chunk of the download.");
DEFINE_bool(download_only, false, "Leave out the other calls, which HTTP/1 cannot carry.");

namespace streaming {

constexpr uint64_t kChunkBytes = uint64_t{64} * 1024;

flare::Status Download(Archive_SyncStub& stub) {
  Size size;
  size.set_bytes(FLAGS_bytes);
  uint64_t bytes = 0;
  flare::StreamReader<Chunk> reader = stub.Download(size);
  while (const auto chunk = reader.Read()) {
    bytes += chunk->data().size();
    flare::this_fiber::SleepFor(std::chrono::microseconds(FLAGS_pause_us));
  }
  if (!reader.status().ok()) return reader.status();
  fmt::print("downloaded {} bytes\n", bytes);
  return {};
}

flare::Status Upload(Archive_SyncStub& stub) {
  auto [reader, writer] = stub.Upload();
  Chunk chunk;
  for (uint64_t left = FLAGS_bytes; left != 0; left -= chunk.data().size()) {
    chunk.mutable_data()->resize(std::min(left, kChunkBytes), 'x');
    if (!writer.Write(chunk)) break;  // The reader will say why.
  }
  writer.Close();
  const auto size = reader.Read();
  if (!size) return reader.status();
  fmt::print("uploaded {} bytes\n", size->bytes());
  return {};
}

flare::Status Shout(Archive_SyncStub& stub) {
  auto [reader, writer] = stub.Shout();
  for (const char* text : {"hello", "world"}) {
    Line line;
    line.set_text(text);
    writer.Write(line);
    if (const auto echo = reader.Read()) fmt::print("{}\n", echo->text());
  }
  writer.Close();
  while (reader.Read()) {
  }
  return reader.status();
}

int Main(int /*argc*/, char** /*argv*/) {
  Archive_SyncStub stub(FLAGS_server_addr);
  flare::Status status = Download(stub);
  if (status.ok() && !FLAGS_download_only) status = Upload(stub);
  if (status.ok() && !FLAGS_download_only) status = Shout(stub);
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}

}  // namespace streaming

int main(int argc, char** argv) { return flare::Start(argc, argv, streaming::Main); }
