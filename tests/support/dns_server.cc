#include "tests/support/dns_server.h"

#include <arpa/inet.h>

#include "flare/base/logging.h"

namespace flare::test {
namespace {

constexpr size_t kHeaderBytes = 12;
constexpr int kTypeA = 1;
constexpr int kServfail = 2;
constexpr int kNoSuchName = 3;

std::string BigEndian(uint32_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> 8 * bytes);
  return text;
}

}  // namespace

DnsServer::DnsServer() : socket_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
  const Endpoint any_port = EndpointFromIpv4("127.0.0.1", 0);
  FLARE_CHECK(bind(socket_.get(), any_port.Get(), any_port.Length()) == 0);
  sockaddr_in bound{};
  socklen_t length = sizeof bound;
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&bound), &length);
  address_ = Endpoint(reinterpret_cast<sockaddr*>(&bound), length);
  thread_ = std::thread([this] { Serve(); });
}

DnsServer::~DnsServer() {
  sendto(socket_.get(), "", 1, 0, address_.Get(), address_.Length());  // Too short for a query.
  thread_.join();
}

void DnsServer::Set(const std::string& name, std::vector<std::string> ips, uint32_t ttl_s) {
  const std::lock_guard lock(mutex_);
  names_[name] = {std::move(ips), ttl_s};
}

void DnsServer::SetFaults(Faults faults) {
  const std::lock_guard lock(mutex_);
  faults_ = std::move(faults);
}

void DnsServer::Serve() {
  while (true) {
    char query[512];
    sockaddr_in peer{};
    auto* from = reinterpret_cast<sockaddr*>(&peer);
    socklen_t length = sizeof peer;
    const ssize_t got = recvfrom(socket_.get(), query, sizeof query, 0, from, &length);
    if (got <= static_cast<ssize_t>(kHeaderBytes)) return;
    const std::string answer = Answer(std::string(query, got));
    ++queries_;
    if (!answer.empty()) sendto(socket_.get(), answer.data(), answer.size(), 0, from, length);
  }
}

std::string DnsServer::Answer(const std::string& query) {
  std::string name;
  size_t at = kHeaderBytes;
  for (; query.at(at) != 0; at += query[at] + 1) {
    name += (name.empty() ? "" : ".") + query.substr(at + 1, query[at]);
  }
  const int type = static_cast<uint8_t>(query.at(at + 2));

  const std::lock_guard lock(mutex_);
  const Fault fault = faults_ ? faults_(name, static_cast<Type>(type)) : Fault::kNone;
  if (fault == Fault::kDrop) return "";
  const Records records = fault == Fault::kNone ? names_[name] : Records();
  std::string answers;
  int count = 0;
  for (const std::string& ip : records.ips) {
    char bytes[16];
    if (inet_pton(type == kTypeA ? AF_INET : AF_INET6, ip.c_str(), bytes) != 1) continue;
    const size_t size = type == kTypeA ? 4 : 16;
    answers += BigEndian(0xc000 | kHeaderBytes, 2) + BigEndian(type, 2) + BigEndian(1, 2) +
               BigEndian(records.ttl_s, 4) + BigEndian(size, 2) + std::string(bytes, size);
    ++count;
  }
  const int code = fault == Fault::kServfail ? kServfail : records.ips.empty() ? kNoSuchName : 0;
  const int flags = 0x8180 | code;
  return query.substr(0, 2) + BigEndian(flags, 2) + BigEndian(1, 2) + BigEndian(count, 2) +
         BigEndian(0, 4) + query.substr(kHeaderBytes, at + 5 - kHeaderBytes) + answers;
}

}  // namespace flare::test
