#pragma once

#include <string>

namespace milrun::cli {

/// A file, a pipe or "-" as UTF-8, with "\n" for each line end. A byte order mark overrules `encoding`, which is any
/// name that iconv knows, or empty for UTF-8. Text that is meant to be UTF-8 already is not checked.
std::string read_text_file(const std::string& path, const std::string& encoding);

/// "standard input" for "-".
std::string shown_name(const std::string& path);

}  // namespace milrun::cli
