// protoc-gen-flare: for x.proto, writes x.flare.pb.h and x.flare.pb.cc, which hold a base class and
// two stubs for each service. flare_add_proto runs it. Other build systems run:
//
//   protoc --plugin=path/to/protoc-gen-flare --cpp_out=DIR --flare_out=DIR x.proto

#include <google/protobuf/compiler/plugin.h>

#include "tools/plugin/generator.h"

int main(int argc, char** argv) {
  const flare::plugin::Generator generator;
  return google::protobuf::compiler::PluginMain(argc, argv, &generator);
}
