// A server with a method of each kind that streams.
#include <algorithm>
#include <cctype>

#include "archive.flare.pb.h"
#include "example/echo/serve.h"
#include "flare/init.h"

namespace streaming {

constexpr uint64_t kChunkBytes = uint64_t{64} * 1024;

class Archive : public SyncArchive {
  void Download(const Size& size, flare::StreamWriter<Chunk> writer,
                flare::RpcServerController* /*controller*/) override {
    Chunk chunk;
    for (uint64_t left = size.bytes(); left != 0; left -= chunk.data().size()) {
      chunk.mutable_data()->resize(std::min(left, kChunkBytes), 'x');
      if (!writer.Write(chunk)) return;  // The call has ended.
    }
  }

  void Upload(flare::StreamReader<Chunk> reader, Size* size,
              flare::RpcServerController* /*controller*/) override {
    uint64_t bytes = 0;
    while (const auto chunk = reader.Read()) bytes += chunk->data().size();
    if (!reader.status().ok()) return;  // Some of it is missing.
    size->set_bytes(bytes);
  }

  void Shout(flare::StreamReader<Line> reader, flare::StreamWriter<Line> writer,
             flare::RpcServerController* /*controller*/) override {
    while (auto line = reader.Read()) {
      for (char& c : *line->mutable_text()) {
        c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
      }
      if (!writer.Write(*line)) return;
    }
  }
};

int Main(int /*argc*/, char** /*argv*/) {
  flare::Server server;
  server.AddService(std::make_unique<Archive>());
  return example::ServeUntilQuit(server);
}

}  // namespace streaming

int main(int argc, char** argv) { return flare::Start(argc, argv, streaming::Main); }
