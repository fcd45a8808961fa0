#include "flare/rpc/naming/name_resolver.h"

#include "flare/rpc/internal/registry.h"
#include "flare/rpc/naming/internal/resolvers.h"

namespace flare {
namespace internal {
namespace {

using Factory = std::function<Expected<std::unique_ptr<NameResolver>>(NamingTarget)>;

Registry<Factory>& Resolvers() {
  static auto& registry = *new Registry<Factory>("naming", {{"list", NewListResolver},
                                                            {"dns", NewListResolver},
                                                            {"file", NewFileResolver},
                                                            {"etcd", NewEtcdResolver}});
  return registry;
}

}  // namespace

Expected<std::unique_ptr<NameResolver>> NewNameResolver(std::string_view name,
                                                        NamingTarget target) {
  const auto factory = Resolvers().Find(name);
  if (!factory) return factory.error();
  auto resolver = (**factory)(target);
  if (resolver && !*resolver) {
    return Status(rpc::STATUS_INVALID_CHANNEL, fmt::format("\"{}\" made no resolver", name));
  }
  return resolver;
}

}  // namespace internal

bool RegisterNameResolver(std::string_view name, NameResolverFactory factory) {
  if (!factory) return false;
  return internal::Resolvers().Add(
      name,
      [make = std::move(factory)](internal::NamingTarget target) { return make(target.text); });
}

}  // namespace flare
