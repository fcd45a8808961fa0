// What the status page shows. Each view is served at /inspect/NAME, as the JSON of a message in
// views.proto. It tells of all the subjects of the server that hosts it.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace flare {
class HttpRequest;
}  // namespace flare

namespace flare::internal {

class ServerCore;

struct StatusView {
  std::string_view name;
  std::string (*render)(ServerCore& host, const HttpRequest& request);
};

std::span<const StatusView> StatusViews();

// Its strings must hold UTF-8, so text from outside goes through ToPrintable.
std::string ToJson(const google::protobuf::Message& view);

// These are in call_views.cc.
std::string MethodsView(ServerCore& host, const HttpRequest& request);
std::string HistoryView(ServerCore& host, const HttpRequest& request);
std::string ChannelsView(ServerCore& host, const HttpRequest& request);

}  // namespace flare::internal
