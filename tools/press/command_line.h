// What press needs of its command line that gflags does not do: a short help, and flags that may
// be given several times.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace flare::press {

extern const std::string_view kHelp;

// Ask before gflags does, which would list every flag that is linked in.
bool AsksForHelp(int argc, char** argv);

// A validator that accepts any value. gflags keeps only the last of a flag's values, but shows each
// to its validator, from the command line and from a --flagfile alike.
bool KeepValue(const char* flag, const std::string& value);

bool Given(const char* flag);
// Of a flag whose validator is KeepValue.
std::vector<std::string> Values(const char* flag);
// The items of those values, which are lists with commas.
std::vector<std::string> Items(const char* flag);

}  // namespace flare::press
