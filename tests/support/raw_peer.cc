#include "tests/support/raw_peer.h"

#include <gtest/gtest.h>
#include <netinet/tcp.h>

#include <utility>

namespace flare::test {
namespace {

using internal::UniqueFd;

template <class T>
void SetOption(int fd, int level, int option, T value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

void BePatient(int fd) {
  const timeval patience{.tv_sec = kPatience.count(), .tv_usec = 0};
  SetOption(fd, SOL_SOCKET, SO_RCVTIMEO, patience);
  SetOption(fd, SOL_SOCKET, SO_SNDTIMEO, patience);
}

Endpoint BindToLoopback(int fd) {
  const Endpoint any = EndpointFromIpv4("127.0.0.1", 0);
  EXPECT_EQ(bind(fd, any.Get(), any.Length()), 0);
  sockaddr_in bound{};
  socklen_t length = sizeof bound;
  getsockname(fd, reinterpret_cast<sockaddr*>(&bound), &length);
  return {reinterpret_cast<sockaddr*>(&bound), length};
}

}  // namespace

RawPeer RawPeer::ConnectTo(const Endpoint& address) {
  RawPeer peer(UniqueFd(socket(address.Family(), SOCK_STREAM | SOCK_CLOEXEC, 0)));
  EXPECT_EQ(connect(peer.fd(), address.Get(), address.Length()), 0) << address.ToString();
  return peer;
}

RawPeer::RawPeer(UniqueFd socket) : socket_(std::move(socket)) {
  BePatient(fd());
  SetOption(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
}

RawPeer& RawPeer::Send(std::string_view bytes) {
  EXPECT_EQ(send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
  return *this;
}

std::string RawPeer::Read(size_t bytes) {
  std::string text(bytes, '\0');
  size_t filled = 0;
  for (ssize_t got = 0; filled < bytes; filled += got) {
    if ((got = recv(fd(), &text[filled], bytes - filled, 0)) <= 0) break;
  }
  text.resize(filled);
  return text;
}

bool RawPeer::Ends() {
  char byte = 0;
  return recv(fd(), &byte, 1, 0) == 0;
}

void RawPeer::CloseForWriting() { shutdown(fd(), SHUT_WR); }

void RawPeer::Reset() {
  SetOption(fd(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  socket_ = {};
}

RawListener::RawListener()
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)),
      address_(BindToLoopback(socket_.get())) {
  BePatient(socket_.get());
  EXPECT_EQ(listen(socket_.get(), SOMAXCONN), 0);
}

RawPeer RawListener::Accept() {
  RawPeer peer(UniqueFd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
  EXPECT_GE(peer.fd(), 0) << "nobody connected";
  return peer;
}

DeadAddress::DeadAddress()
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)),
      address_(BindToLoopback(socket_.get())) {}

std::string FromHex(std::string_view hex) {
  std::string bytes;
  for (size_t i = 0; i + 1 < hex.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(i, 2)), nullptr, 16));
  }
  return bytes;
}

}  // namespace flare::test
