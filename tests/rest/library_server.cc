// Serves the routes of library.proto to the tests that are not in C++.
#include "example/echo/serve.h"
#include "flare/init.h"
#include "flare/rpc/server.h"
#include "tests/rest/library.h"

int main(int argc, char** argv) {
  return flare::Start(argc, argv, [](int, char**) {
    flare::test::LibraryService service;
    flare::Server server({.service_name = "The \"library\""});
    server.AddService(&service);
    return example::ServeUntilQuit(server);
  });
}
