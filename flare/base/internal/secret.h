// Making secrets, comparing them, and keeping them out of text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace flare::internal {

// So many bytes, up to 256, from the kernel's generator, with two hex digits for each.
std::string RandomHex(size_t bytes);

// Takes as long wherever the two differ. The length of `secret` is not hidden.
bool MatchesSecret(std::string_view given, std::string_view secret);

// Whether a flag or a parameter of that name is likely to hold a secret.
bool NamesSecret(std::string_view name);

// `text` with "***" for what precedes the '@' in each URL, for the value in each `name=value` and
// `name: value` whose name NamesSecret, and for what follows "Bearer". It knows no other secret.
std::string MaskSecrets(std::string_view text);

}  // namespace flare::internal
