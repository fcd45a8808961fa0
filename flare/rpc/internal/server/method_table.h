#pragma once

#include <bitset>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "flare/base/status.h"
#include "flare/rpc/internal/server/method.h"

namespace google::protobuf {
class Service;
class ServiceDescriptor;
}  // namespace google::protobuf

namespace flare {
class ServerInterceptor;
class Service;
}  // namespace flare

namespace flare::internal {

class HttpRoutes;

// A server's protobuf methods, by full name. It does not change once the server has started.
class MethodTable {
 public:
  // The service must outlive the table. Fails if it is there already.
  Status Add(Service* service);
  Status Add(google::protobuf::Service* service);
  // For one of gRPC's standard services, whose unary methods are served even under overload. Does
  // nothing if the application has its own.
  void AddBuiltin(Service* service, Builtin kind = Builtin::kPage);

  const std::vector<const google::protobuf::ServiceDescriptor*>& services() const {
    return services_;
  }

  // It applies to all methods, whenever they were added.
  void AddInterceptor(std::shared_ptr<ServerInterceptor> interceptor) {
    interceptors_.push_back(std::move(interceptor));
  }

  // `name` is like "pkg.Service.Method". Null if there is none.
  const Method* Find(std::string_view name) const {
    const auto found = methods_.find(name);
    return found == methods_.end() ? nullptr : found->second.get();
  }

  // `name` is like "Service.Method". Null unless there is exactly one.
  const Method* FindWithoutPackage(std::string_view name) const {
    const auto found = without_package_.find(name);
    return found == without_package_.end() ? nullptr : found->second;
  }

  // As the server starts: gives each method its path, which is like "/pkg.Service/Method". No other
  // path names it, as proxies guard by path.
  void AssignPaths(const HttpRoutes& routes);

  // Null if no method has that path.
  const Method* FindAt(std::string_view path) const {
    const auto found = by_path_.find(path);
    return found == by_path_.end() ? nullptr : found->second.method;
  }

  // The same, for a target that may have a query, and also null if the application has an HTTP
  // handler for that path or for its service's. One for all paths, as with the prefix "/", does not
  // count. It is asked about every plain request, so it turns most away by their first letter.
  const Method* FindUnlessRouted(std::string_view target) const {
    if (target.size() < 2 || !initials_[static_cast<unsigned char>(target[1])]) return nullptr;
    return LookUpUnlessRouted(target);
  }

  std::vector<Method*> All() {
    std::vector<Method*> all;
    all.reserve(methods_.size());
    for (const auto& [name, method] : methods_) all.push_back(method.get());
    return all;
  }

  // Of the application's unary methods.
  std::set<std::string_view> Names() const {
    std::set<std::string_view> names;
    for (const auto& [name, method] : methods_) {
      if (!method->streams() && !method->limits().exempt) names.insert(name);
    }
    return names;
  }

  // The status for a name that Find does not know.
  static Status NotFound(std::string_view name);

 private:
  struct Place {
    const Method* method;
    bool routed;
  };

  const Method* LookUpUnlessRouted(std::string_view target) const;
  template <class Adapter, class AnyService>
  Status AddMethods(AnyService* service);

  std::vector<std::shared_ptr<ServerInterceptor>> interceptors_;
  std::vector<const google::protobuf::ServiceDescriptor*> services_;
  std::unordered_map<std::string_view, std::unique_ptr<Method>> methods_;
  std::unordered_map<std::string_view, const Method*> without_package_;
  std::deque<std::string> paths_;  // What the keys of the next point to.
  std::unordered_map<std::string_view, Place> by_path_;
  std::bitset<256> initials_;
};

}  // namespace flare::internal
