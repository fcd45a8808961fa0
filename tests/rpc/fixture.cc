#include "tests/rpc/fixture.h"

#include <google/protobuf/unknown_field_set.h>

#include <array>
#include <cstring>

namespace flare::test {
namespace {

using google::protobuf::UnknownFieldSet;
using Header = std::array<uint32_t, 4>;

Header HeaderOf(std::string_view frame) {
  Header header{};
  memcpy(header.data(), frame.data(), sizeof header);
  return header;
}

}  // namespace

Note NoteOf(std::string text) {
  Note note;
  note.set_text(std::move(text));
  return note;
}

Runtime::Options WithWorkers(int workers, int group_size) {
  Runtime::Options options;
  options.concurrency_hint = workers;
  options.scheduling_group_size = group_size;
  return options;
}

void ProbeService::Echo(const Note& request, Note* response, RpcServerController* controller) {
  *response = request;
  controller->SetResponseAttachment(controller->GetRequestAttachment());
}

void ProbeService::First(const Note& request, Note* response, RpcServerController* controller) {
  first(request, response, controller);
}

void ProbeService::Second(const Note& request, Note* response, RpcServerController* controller) {
  second(request, response, controller);
}

ProbeServer::ProbeServer(Server::Options options) : server(std::move(options)) {
  server.AddService(&service);
}

void ProbeServer::Start(const Endpoint& where) {
  address = server.ListenOn(where);
  ASSERT_TRUE(server.Start());
}

std::string ProbeServer::Uri(std::string_view scheme) const {
  return std::string(scheme) + "://" + address.ToString();
}

Expected<Note, Status> CallFirst(Probe_SyncStub stub, std::string text) {
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  return stub.First(NoteOf(std::move(text)), &controller);
}

std::string RawCall(uint64_t id, std::string_view method, std::string_view message) {
  UnknownFieldSet request;
  request.AddLengthDelimited(2, std::string(method));
  std::string bytes;
  (void)request.SerializeToString(&bytes);
  UnknownFieldSet meta;
  meta.AddVarint(1, id);
  meta.AddLengthDelimited(5, bytes);
  meta.AddVarint(7, 1);
  (void)meta.SerializeToString(&bytes);
  const Header header{0x46525043, static_cast<uint32_t>(bytes.size()),
                      static_cast<uint32_t>(message.size()), 0};
  return std::string(reinterpret_cast<const char*>(header.data()), sizeof header)
      .append(bytes)
      .append(message);
}

std::string ReadFrame(RawPeer& peer) {
  const std::string head = peer.Read(sizeof(Header));
  if (head.size() < sizeof(Header)) return {};
  const Header header = HeaderOf(head);
  return head + peer.Read(size_t{header[1]} + header[2] + header[3]);
}

RawReply ReadReply(RawPeer& peer) {
  const std::string frame = ReadFrame(peer);
  RawReply reply;
  if (frame.empty()) return reply;
  const Header header = HeaderOf(frame);
  reply.message = frame.substr(sizeof header + header[1], header[2]);
  reply.attachment = frame.substr(sizeof header + header[1] + header[2]);
  UnknownFieldSet meta;
  UnknownFieldSet result;
  EXPECT_TRUE(meta.ParseFromString(frame.substr(sizeof header, header[1])));
  for (int i = 0; i < meta.field_count(); ++i) {
    const auto& field = meta.field(i);
    if (field.number() == 1) reply.id = field.varint();
    if (field.number() == 6) (void)result.ParseFromString(std::string(field.length_delimited()));
  }
  for (int i = 0; i < result.field_count(); ++i) {
    const auto& field = result.field(i);
    if (field.number() == 1) reply.status = static_cast<int>(field.varint());
    if (field.number() == 2) reply.description = field.length_delimited();
  }
  return reply;
}

}  // namespace flare::test
