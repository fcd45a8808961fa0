// line:// has unary calls as lines of text, which can be typed into netcat:
//
//   @7 hello.Greeter.Greet {"text": "world"}    an id, the method and the request
//   @7 0 {"text":"Hello, world"}                the id, the status, and the response or the error
#pragma once

namespace example {

// Call it before setting up servers and channels. False if it has been called before.
bool RegisterLineProtocol();

}  // namespace example
