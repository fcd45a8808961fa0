#pragma once

namespace flare::internal {

// From here on nobody who logs through glog waits for a file, a pipe or a terminal: lines go where
// glog's flags say now, by way of a LogQueue. It is flushed on a fatal line, on a crash and at
// exit. It starts nothing the second time, or if the program has given glog a Logger of its own.
//
// Make it after InitGoogleLogging. Its destructor flushes; logging stays asynchronous.
class AsyncLogging {
 public:
  AsyncLogging();
  AsyncLogging(const AsyncLogging&) = delete;
  AsyncLogging& operator=(const AsyncLogging&) = delete;
  ~AsyncLogging();
};

// Protobuf writes a line to stderr for each message with invalid UTF-8, which any peer can send.
// This sends its lines to glog instead, at most one a second.
void CaptureProtobufLogging();

}  // namespace flare::internal
