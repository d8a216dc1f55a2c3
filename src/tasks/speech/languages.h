// The languages that speech models know, by code and by English name.
#pragma once

#include <string>
#include <string_view>

namespace milrun::tasks {

/// "de" for "de", "de-AT" or "German", in any case. Empty if it is none that a family knows.
std::string language_code(std::string_view code_or_name);

/// "German" for "de". Empty for an unknown code.
std::string language_name(std::string_view code);

}  // namespace milrun::tasks
