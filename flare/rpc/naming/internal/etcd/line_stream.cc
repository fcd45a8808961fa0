#include "flare/rpc/naming/internal/etcd/line_stream.h"

#include <fmt/core.h>

#include <mutex>

#include "flare/fiber/internal/sched/current.h"
#include "flare/http/internal/h1/writer.h"
#include "flare/io/internal/socket.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxUnreadBytes = size_t{16} << 20;  // A listing of some 80,000 servers.
constexpr size_t kMaxQuotedBytes = 300;

Status Broken(std::string why) { return Status(rpc::STATUS_IO_ERROR, std::move(why)); }

}  // namespace

Expected<RefPtr<LineStream>> LineStream::Open(const Endpoint& server, const HttpRequest& request) {
  auto fd = ConnectSocket(server);
  if (!fd) return fd.error();
  auto stream = MakeRef<LineStream>(std::move(*fd), server);
  stream->Start(CurrentGroup());
  HttpHeadWriter writer;
  stream->Write(WriteRequestHead(request, server.ToString(), writer));
  stream->Write(request.noncontiguous_body());
  return stream;
}

LineStream::LineStream(UniqueFd fd, Endpoint server)
    : Connection(std::move(fd), std::move(server), Origin::kConnecting),
      parser_(HttpMessageKind::kResponse, kMaxUnreadBytes) {}

Expected<std::optional<std::string>> LineStream::ReadLine(SteadyTime deadline) {
  std::unique_lock lock(lock_);
  if (!changed_.wait_until(lock, deadline, [&] { return whole_bytes_ != 0 || !end_.ok(); })) {
    return std::nullopt;
  }
  if (whole_bytes_ == 0) return end_;
  std::string line = unread_.substr(read_bytes_, unread_.find('\n', read_bytes_) - read_bytes_);
  read_bytes_ += line.size() + 1;
  if (read_bytes_ == whole_bytes_) {  // All at once, as erasing each line would be quadratic.
    unread_.erase(0, whole_bytes_);
    read_bytes_ = whole_bytes_ = 0;
  }
  return line;
}

void LineStream::OnInput(NoncontiguousBuffer& input) { Handle(parser_.Parse(input)); }

void LineStream::OnEndOfInput(NoncontiguousBuffer& /*input*/) {
  Handle(parser_.Finish());
  Close(Broken("it closed the connection"));
}

void LineStream::Handle(HttpParser::Result result) {
  if (result == HttpParser::Result::kError) return Close(Broken(parser_.error()));
  const bool complete = result == HttpParser::Result::kMessage;
  if (!complete && !parser_.awaits_body()) return;
  if (parser_.head().status != 200) {
    if (!complete) return;
    return Close(Broken(fmt::format("it answered {}: {}", parser_.head().status,
                                    FlattenSlow(parser_.body(), kMaxQuotedBytes))));
  }
  const std::string text = FlattenSlow(parser_.body()) + (complete ? "\n" : "");
  parser_.body().Clear();

  lock_.lock();
  if (const size_t last = text.rfind('\n'); last != std::string::npos) {
    whole_bytes_ = unread_.size() + last + 1;
  }
  unread_ += text;
  const bool overflowed = unread_.size() > kMaxUnreadBytes;
  lock_.unlock();
  changed_.notify_all();

  if (overflowed) Close(Broken(fmt::format("it sent over {} MiB at once", kMaxUnreadBytes >> 20)));
  if (complete) Close(Broken("it ended its response"));
}

void LineStream::OnClosed(const Status& reason) {
  {
    const SpinGuard guard(lock_);
    end_ = Broken(reason.message());
  }
  changed_.notify_all();
}

}  // namespace flare::internal
