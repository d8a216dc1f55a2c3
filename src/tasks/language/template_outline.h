// What can be told of a Jinja chat template without running it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace milrun::tasks {

/// It leaves out the branches for tools, images and the like, which a chat of plain texts never takes.
struct TemplateOutline {
  /// The fixed texts that the template may write, in order.
  std::vector<std::string> texts;
  /// Those under `add_generation_prompt`, joined.
  std::string reply;
  bool reply_is_certain = true;
  /// The tags' contents, each followed by ";", without line breaks or spaces outside strings, and with ' for ".
  std::string code;

  explicit TemplateOutline(std::string_view source);

  bool writes(std::string_view part) const { return !text_with(part).empty(); }
  /// The last text that holds `part`, or "".
  std::string text_with(std::string_view part) const;
  bool has_code(std::string_view part) const { return code.find(part) != std::string::npos; }
};

/// Without Unicode's white space at either end, as Jinja's `trim`.
std::string_view without_outer_spaces(std::string_view text);

}  // namespace milrun::tasks
