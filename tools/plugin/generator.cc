#include "tools/plugin/generator.h"

#include <google/protobuf/compiler/cpp/names.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/io/printer.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <map>
#include <memory>
#include <vector>

#include "tools/plugin/names.h"

namespace flare::plugin {
namespace {

namespace pb = google::protobuf;

// What each $name$ in a template stands for.
using Variables = std::map<std::string, std::string>;

// A piece of output for a service: `open`, then `method` for each unary method and `streaming`
// for each other one, then `close`.
struct Section {
  const char* open;
  const char* method;
  const char* streaming;
  const char* close;
};

// One output file. `includes` and `sections` are left out if there is no service.
struct FileTemplate {
  const char* suffix;
  const char* preamble;
  const char* includes;
  std::vector<Section> sections;
};

// Every name from outside is written in full, from "::", because the package may hold a `flare`
// or a `google` of its own.

constexpr Section kBaseDeclaration = {
    .open = R"(
// Derive from this to serve $service$.
// A method that is not overridden fails its calls.
class $Base$ : public ::flare::Service {
 public:
)",
    .method = R"(  virtual void $Method$(
      const $Request$& request, $Response$* response,
      ::flare::RpcServerController* controller);

)",
    .streaming = R"(  virtual void $Method$(
      $In$ $in$,
      $Out$ $out$,
      ::flare::RpcServerController* controller);

)",
    .close = R"(  const ::google::protobuf::ServiceDescriptor* GetDescriptor() const override;

 private:
  void CallMethod(int method_index, ::flare::internal::ServerCall& call) override;
};
)"};

constexpr Section kSyncStubDeclaration = {.open = R"(
// Calls $service$, and waits for each reply.
class $SyncStub$ : public ::flare::internal::Stub {
 public:
  using ::flare::internal::Stub::Stub;
)",
                                          .method = R"(
  virtual ::flare::Expected<$Response$, ::flare::Status> $Method$(
      const $Request$& request, ::flare::RpcClientController* controller = nullptr);
)",
                                          .streaming = R"(
  [[nodiscard]] virtual $Opened$ $Method$(
      $request_parameter$::flare::RpcClientController* controller = nullptr);
)",
                                          .close = R"(
 protected:
  $SyncStub$() = default;  // For a mock.
};
)"};

constexpr Section kAsyncStubDeclaration = {.open = R"(
// Calls the unary methods of $service$, and returns a future of each reply.
class $AsyncStub$ : public ::flare::internal::Stub {
 public:
  using ::flare::internal::Stub::Stub;
)",
                                           .method = R"(
  virtual ::flare::Future<::flare::Expected<$Response$, ::flare::Status>> $Method$(
      const $Request$& request, ::flare::RpcClientController* controller = nullptr);
)",
                                           .streaming = "",
                                           .close = R"(
 protected:
  $AsyncStub$() = default;  // For a mock.
};
)"};

constexpr Section kBaseDefinition = {.open = R"(
static const ::google::protobuf::ServiceDescriptor* $Describe$() {
  static const auto* const service =
      ::google::protobuf::DescriptorPool::generated_pool()->FindServiceByName("$service$");
  return service;
}

const ::google::protobuf::ServiceDescriptor* $Base$::GetDescriptor() const {
  return $Describe$();
}
)",
                                     .method = R"(
void $Base$::$Method$(
    const $Request$&, $Response$*, ::flare::RpcServerController* controller) {
  ::flare::internal::FailUnimplemented(controller, "$method$");
}
)",
                                     .streaming = R"(
void $Base$::$Method$(
    $In$, $Out$, ::flare::RpcServerController* controller) {
  ::flare::internal::FailUnimplemented(controller, "$method$");
}
)",
                                     .close = ""};

constexpr Section kDispatch = {.open = R"(
void $Base$::CallMethod(int method_index, [[maybe_unused]] ::flare::internal::ServerCall& call) {
  switch (method_index) {
)",
                               .method = R"(    case $index$:
      ::flare::internal::ServeUnary(this, &$Base$::$Method$, call);
      break;
)",
                               .streaming = R"(    case $index$:
      ::flare::internal::ServeStream(this, &$Base$::$Method$, call);
      break;
)",
                               .close = R"(    default:
      break;
  }
}
)"};

constexpr Section kStubDefinitions = {.open = "",
                                      .method = R"(
::flare::Expected<$Response$, ::flare::Status> $SyncStub$::$Method$(
    const $Request$& request, ::flare::RpcClientController* controller) {
  static const auto* const method = $Describe$()->method($index$);
  return ::flare::internal::CallUnary<$Response$>(*this, method, request, controller);
}

::flare::Future<::flare::Expected<$Response$, ::flare::Status>> $AsyncStub$::$Method$(
    const $Request$& request, ::flare::RpcClientController* controller) {
  static const auto* const method = $Describe$()->method($index$);
  return ::flare::internal::CallUnaryAsync<$Response$>(*this, method, request, controller);
}
)",
                                      .streaming = R"(
$Opened$ $SyncStub$::$Method$(
    $request_parameter$::flare::RpcClientController* controller) {
  static const auto* const method = $Describe$()->method($index$);
  return ::flare::internal::CallStream<$Request$, $Response$>(
      *this, method, $request_argument$controller);
}
)",
                                      .close = ""};

// Around a service's code. Any header that was included before may have a macro of a method's name.
constexpr const char* kHideMacro = "#pragma push_macro(\"$Method$\")\n#undef $Method$\n";
constexpr const char* kRestoreMacro = "#pragma pop_macro(\"$Method$\")\n";
constexpr Section kHideMacros = {
    .open = "\n", .method = kHideMacro, .streaming = kHideMacro, .close = ""};
constexpr Section kRestoreMacros = {
    .open = "\n", .method = kRestoreMacro, .streaming = kRestoreMacro, .close = ""};

FileTemplate HeaderTemplate() {
  return {.suffix = ".flare.pb.h",
          .preamble = "#pragma once\n\n#include \"$stem$.pb.h\"\n",
          .includes = "#include \"flare/rpc/internal/generated.h\"\n",
          .sections = {kBaseDeclaration, kSyncStubDeclaration, kAsyncStubDeclaration}};
}

FileTemplate SourceTemplate() {
  return {.suffix = ".flare.pb.cc",
          .preamble = "#include \"$stem$.flare.pb.h\"\n",
          .includes = R"(
#include <google/protobuf/descriptor.h>

// Has the linker keep $stem$.pb.cc, which registers the services,
// even if none of its messages is used.
[[gnu::used]] static const void* const flare_keep_$table$ = &::$table$;
)",
          .sections = {kBaseDefinition, kDispatch, kStubDefinitions}};
}

// Adds the parts of a streaming method's signatures, which depend on the sides that stream.
void DescribeStreams(const pb::MethodDescriptor& method, Variables& variables) {
  const std::string request = variables["Request"];
  const std::string response = variables["Response"];
  const auto reader = [](const std::string& type) { return "::flare::StreamReader<" + type + ">"; };
  const auto writer = [](const std::string& type) { return "::flare::StreamWriter<" + type + ">"; };
  const bool uploads = method.client_streaming();
  variables["In"] = uploads ? reader(request) : "const " + request + "&";
  variables["in"] = uploads ? "reader" : "request";
  variables["Out"] = method.server_streaming() ? writer(response) : response + "*";
  variables["out"] = method.server_streaming() ? "writer" : "response";
  variables["Opened"] =
      uploads ? "::std::pair<" + reader(response) + ", " + writer(request) + ">" : reader(response);
  variables["request_parameter"] = uploads ? "" : "const " + request + "& request, ";
  variables["request_argument"] = uploads ? "" : "request, ";
}

void PrintSection(const Section& section, const pb::ServiceDescriptor& service,
                  pb::io::Printer& printer) {
  const ClassNames classes(service);
  Variables variables = {{"service", std::string(service.full_name())},
                         {"Base", classes.base},
                         {"SyncStub", classes.sync_stub},
                         {"AsyncStub", classes.async_stub},
                         {"Describe", "flare_describe_" + std::string(service.name())}};
  printer.Print(variables, section.open);
  for (int i = 0; i < service.method_count(); ++i) {
    const pb::MethodDescriptor& method = *service.method(i);
    variables["index"] = std::to_string(i);
    variables["method"] = std::string(method.full_name());
    variables["Method"] = FunctionOf(method);
    variables["Request"] = pb::compiler::cpp::QualifiedClassName(method.input_type());
    variables["Response"] = pb::compiler::cpp::QualifiedClassName(method.output_type());
    const bool streams = method.client_streaming() || method.server_streaming();
    if (streams) DescribeStreams(method, variables);
    printer.Print(variables, streams ? section.streaming : section.method);
  }
  printer.Print(variables, section.close);
}

void WriteFile(const FileTemplate& layout, const pb::FileDescriptor& file,
               pb::compiler::GeneratorContext& context) {
  const std::unique_ptr<pb::io::ZeroCopyOutputStream> output(
      context.Open(StemOf(file) + layout.suffix));
  pb::io::Printer printer(output.get(), '$');
  const Variables variables = {{"file", std::string(file.name())},
                               {"stem", StemOf(file)},
                               {"table", DescriptorTableOf(file)},
                               {"namespace", NamespaceOf(file)}};

  printer.Print(variables, "// Generated by protoc-gen-flare from $file$. Do not edit.\n\n");
  printer.Print(variables, layout.preamble);
  if (file.service_count() == 0) return;

  printer.Print(variables, layout.includes);
  if (!file.package().empty()) printer.Print(variables, "\nnamespace $namespace$ {\n");
  for (int i = 0; i < file.service_count(); ++i) {
    const pb::ServiceDescriptor& service = *file.service(i);
    PrintSection(kHideMacros, service, printer);
    for (const Section& section : layout.sections) PrintSection(section, service, printer);
    PrintSection(kRestoreMacros, service, printer);
  }
  if (!file.package().empty()) printer.Print(variables, "\n}  // namespace $namespace$\n");
}

// Why code for `service` would not compile, or nothing if it would.
std::string FindObstacle(const pb::ServiceDescriptor& service) {
  const pb::FileDescriptor& file = *service.file();
  const std::string subject = "service " + std::string(service.full_name());
  // protoc itself refuses a full file that imports a lite one.
  if (file.options().optimize_for() == pb::FileOptions::LITE_RUNTIME) {
    return subject + " needs descriptors, which the lite runtime lacks: " +
           "remove \"option optimize_for = LITE_RUNTIME\"";
  }
  const std::string scope = file.package().empty() ? "" : std::string(file.package()) + ".";
  const ClassNames classes(service);
  for (const std::string& name :
       {scope + classes.base, scope + classes.sync_stub, scope + classes.async_stub}) {
    if (file.pool()->FindMessageTypeByName(name) || file.pool()->FindEnumTypeByName(name)) {
      return (subject + " needs the name ").append(name) + ", which a type has: rename one of them";
    }
  }
  return "";
}

}  // namespace

bool Generator::Generate(const pb::FileDescriptor* file, const std::string& parameter,
                         pb::compiler::GeneratorContext* context, std::string* error) const {
  if (!parameter.empty()) {
    *error = "protoc-gen-flare takes no options, but was given \"" + parameter + "\"";
    return false;
  }
  for (int i = 0; i < file->service_count(); ++i) {
    *error = FindObstacle(*file->service(i));
    if (!error->empty()) return false;
  }
  WriteFile(HeaderTemplate(), *file, *context);
  WriteFile(SourceTemplate(), *file, *context);
  return true;
}

}  // namespace flare::plugin
