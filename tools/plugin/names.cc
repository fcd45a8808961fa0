#include "tools/plugin/names.h"

#include <cctype>
#include <sstream>
#include <string_view>

namespace flare::plugin {
namespace {

namespace pb = google::protobuf;

// The keywords of C++20, and the standard macros that could pass for a name.
constexpr std::string_view kReservedWords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr"
    " constinit continue decltype default delete do double dynamic_cast else enum explicit export"
    " extern false float for friend goto if inline int long mutable namespace new noexcept not"
    " not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
    " return short signed sizeof static static_assert static_cast struct switch template this"
    " thread_local throw true try typedef typeid typename union unsigned using virtual void"
    " volatile wchar_t while xor xor_eq NULL assert ";

// Macros that every program which includes a generated header has, by default, so that it could
// neither call nor override such a function. The last word is the preprocessor's own.
constexpr std::string_view kEverPresentMacros = " EOF errno linux unix defined ";

bool IsAmong(std::string_view words, const std::string& name) {
  return words.find(" " + name + " ") != std::string_view::npos;
}

bool IsTaken(const std::string& name, const ClassNames& classes) {
  return IsAmong(kReservedWords, name) || IsAmong(kEverPresentMacros, name) ||
         name == "GetDescriptor" || name == "CallMethod" || name == classes.base ||
         name == classes.sync_stub || name == classes.async_stub;
}

}  // namespace

ClassNames::ClassNames(const pb::ServiceDescriptor& service)
    : base("Sync" + std::string(service.name())),
      sync_stub(std::string(service.name()) + "_SyncStub"),
      async_stub(std::string(service.name()) + "_AsyncStub") {}

std::string NamespaceOf(const pb::FileDescriptor& file) {
  std::string result;
  std::istringstream package{std::string(file.package())};
  for (std::string part; std::getline(package, part, '.');) {
    if (!result.empty()) result += "::";
    result += part;
    if (IsAmong(kReservedWords, part)) result += '_';
  }
  return result;
}

std::string StemOf(const pb::FileDescriptor& file) {
  constexpr std::string_view kSuffix = ".proto";
  std::string name(file.name());
  if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
  return name;
}

std::string DescriptorTableOf(const pb::FileDescriptor& file) {
  std::ostringstream name;
  name << "descriptor_table_" << std::hex;
  for (const unsigned char c : file.name()) {
    if (std::isalnum(c)) {
      name << c;
    } else {
      name << '_' << int{c};
    }
  }
  return name.str();
}

std::string FunctionOf(const pb::MethodDescriptor& method) {
  std::string name(method.name());
  if (!IsTaken(name, ClassNames(*method.service()))) return name;
  do {
    name += '_';
  } while (method.service()->FindMethodByName(name) != nullptr);
  return name;
}

}  // namespace flare::plugin
