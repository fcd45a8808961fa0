// What things in a .proto file are called in C++.

#pragma once

#include <google/protobuf/descriptor.h>

#include <string>

namespace flare::plugin {

// The classes generated for one service, without their namespace.
struct ClassNames {
  explicit ClassNames(const google::protobuf::ServiceDescriptor& service);

  std::string base;
  std::string sync_stub;
  std::string async_stub;
};

// "shop::v1" for package shop.v1. Empty if the file has no package.
std::string NamespaceOf(const google::protobuf::FileDescriptor& file);

// "shop/cart" for shop/cart.proto.
std::string StemOf(const google::protobuf::FileDescriptor& file);

// A variable that protoc's own output for `file` declares in its header and defines in its source.
std::string DescriptorTableOf(const google::protobuf::FileDescriptor& file);

// The member function for `method`, in all three classes. A name that C++ or those classes have
// taken gets an underscore, as protobuf does for fields: `delete` becomes `delete_`, and `EOF`
// becomes `EOF_`.
std::string FunctionOf(const google::protobuf::MethodDescriptor& method);

}  // namespace flare::plugin
