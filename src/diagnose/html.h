// What the pages of `check` and `compare` share. Names come from users' files, so all text goes through `escape_html`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace milrun::diagnose {

/// A page that needs no other file and runs no script, up to the start of its body. `style` adds to the shared one.
std::string page_start(std::string_view title, std::string_view style);
inline constexpr std::string_view kPageEnd = "\n</body>\n</html>\n";

/// Makes text safe inside an HTML element or a quoted attribute.
std::string escape_html(std::string_view text);
std::string element(std::string_view tag, std::string_view text, std::string_view style = "");
/// `tag` is "th" or "td".
std::string table_row(std::string_view tag, const std::vector<std::string>& cells);

}  // namespace milrun::diagnose
