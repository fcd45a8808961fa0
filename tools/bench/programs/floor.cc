// The least that any protobuf echo server must do: one thread, epoll, one read and one write per
// wake-up, one protobuf parse and one serialisation per call. It has no scheduler, no limits and no
// error handling, so its cost is the limit that a real framework is measured against. With
// --work_us or --stall_every it shows what running handlers on the I/O thread costs.
#include <gflags/gflags.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <vector>

#include "echo.pb.h"
#include "example/echo/workload.h"
#include "tools/bench/programs/loopback.h"
#include "tools/bench/programs/wire.h"

DEFINE_uint32(port, 5567, "The port to listen on.");

namespace flare::bench {
namespace {

void Echo(std::string_view bytes, std::string& out) {
  example::protobuf_echo::EchoRequest request;
  example::protobuf_echo::EchoResponse response;
  if (!request.ParseFromArray(bytes.data(), bytes.size())) Die("bad request");
  example::OccupyThread();
  response.set_body(request.body());
  if (!request.items().empty()) *response.mutable_items() = request.items();
  (void)response.AppendToString(&out);
}

// Each returns the bytes that it consumed, or 0 while the request is incomplete.
size_t AnswerFlare(std::string_view in, std::string& out) {
  FlareHeader header;
  if (in.size() < sizeof header) return 0;
  memcpy(&header, in.data(), sizeof header);
  if (in.size() < header.FrameSize()) return 0;

  const size_t start = out.size();
  out.append(sizeof header, 0);
  PutNumber(out, 1, FindField(in.substr(sizeof header, header.meta_size), 1).number);
  PutBytes(out, 6, std::string_view("\x08\x00", 2));
  PutNumber(out, 7, 1);
  const size_t meta_end = out.size();
  Echo(in.substr(sizeof header + header.meta_size, header.message_size), out);
  const FlareHeader reply{kFlareMagic, static_cast<uint32_t>(meta_end - start - sizeof header),
                          static_cast<uint32_t>(out.size() - meta_end), 0};
  memcpy(&out[start], &reply, sizeof reply);
  return header.FrameSize();
}

size_t AnswerHttp(std::string_view in, std::string& out) {
  const size_t head_size = in.find("\r\n\r\n");
  if (head_size == in.npos) return 0;
  const std::string_view head = in.substr(0, head_size);
  const size_t body_size = NumericHeader(head, "content-length:").value_or(0);
  if (in.size() < head_size + 4 + body_size) return 0;

  std::string body;
  Echo(in.substr(head_size + 4, body_size), body);
  out +=
      "HTTP/1.1 200 OK\r\nContent-Type: application/x-protobuf\r\nRpc-Error-Code: 0\r\nRpc-SeqNo: ";
  out += std::to_string(NumericHeader(head, "rpc-seqno:").value_or(0));
  out += "\r\nContent-Length: ";
  out += std::to_string(body.size());
  out += "\r\n\r\n";
  out += body;
  return head_size + 4 + body_size;
}

struct Connection {
  UniqueFd socket;
  std::string input;
};

[[noreturn]] void Serve() {
  const UniqueFd listener = Listen(FLAGS_port);
  const UniqueFd epoll(epoll_create1(0));
  WatchInput(epoll, listener.get(), listener.get());

  std::vector<Connection> connections(1 << 16);  // By descriptor.
  std::vector<char> chunk(1 << 18);
  std::string out;
  for (epoll_event events[256];;) {
    const int ready = epoll_wait(epoll.get(), events, std::size(events), -1);
    for (int i = 0; i < ready; ++i) {
      const int fd = static_cast<int>(events[i].data.u64);
      if (fd == listener.get()) {
        UniqueFd peer = Accept(listener);
        WatchInput(epoll, peer.get(), peer.get());
        Connection& fresh = connections.at(peer.get());
        fresh.socket = std::move(peer);
        continue;
      }
      const ssize_t got = recv(fd, chunk.data(), chunk.size(), 0);
      if (got <= 0) {
        connections[fd] = {};
        continue;
      }
      std::string& in = connections[fd].input;
      in.append(chunk.data(), got);
      const auto answer = in.front() == 'P' ? AnswerHttp : AnswerFlare;
      size_t used = 0;
      while (const size_t size = answer(std::string_view(in).substr(used), out)) used += size;
      in.erase(0, used);
      SendAll(fd, out);
      out.clear();
    }
  }
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  flare::bench::Serve();
}
