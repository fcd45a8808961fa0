// Serves the streams of tools/bench/peers. Its handlers do as little as a stream's can.
#include <cstdint>
#include <memory>

#include "example/echo/serve.h"
#include "flare/init.h"
#include "programs/streams.flare.pb.h"

namespace flare::bench {
namespace {

class Streamer : public SyncStreams {
  void Download(const Order& order, StreamWriter<Block> writer,
                RpcServerController* /*controller*/) override {
    Block block;
    block.mutable_data()->assign(order.message_bytes(), 'x');
    for (uint32_t i = 0; i != order.messages(); ++i) {
      if (!writer.Write(block)) return;
    }
  }

  void Upload(StreamReader<Block> reader, Total* total,
              RpcServerController* /*controller*/) override {
    for (Block block; reader.Read(&block);) total->set_bytes(total->bytes() + block.data().size());
  }

  void Mirror(StreamReader<Block> reader, StreamWriter<Block> writer,
              RpcServerController* /*controller*/) override {
    for (Block block; reader.Read(&block);) {
      if (!writer.Write(block)) return;
    }
  }
};

int Main(int /*argc*/, char** /*argv*/) {
  Server server;
  server.AddService(std::make_unique<Streamer>());
  return example::ServeUntilQuit(server);
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
