#pragma once

namespace flare::internal {

// Protobuf writes a line to stderr for each message with invalid UTF-8, which any peer can send.
// This sends its lines to glog instead, at most one a second.
void CaptureProtobufLogging();

}  // namespace flare::internal
