#pragma once

#include <string>
#include <string_view>

namespace flare::internal {

// What a reader calls the function with that symbol, which need not be mangled: its qualified name,
// without parameters, template arguments, return type or anonymous namespaces.
std::string FunctionNameOf(const char* symbol);

// Whether it is flare's, generated, or from a library that flare's headers bring in. `file` is its
// source, and may be empty.
bool IsLibraryFunction(std::string_view name, std::string_view file);

}  // namespace flare::internal
