#include "tasks/language/template_outline.h"

#include <algorithm>
#include <cctype>
#include <cstdint>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

constexpr size_t kNone = std::string_view::npos;

/// In this order, "and" is the minimum and "or" the maximum.
enum class Truth : std::uint8_t { kNo, kMaybe, kYes };

Truth negated(Truth truth) { return static_cast<Truth>(2 - static_cast<int>(truth)); }

bool contains(std::string_view text, std::string_view part) { return text.find(part) != kNone; }

bool is_quote(char c) { return c == '\'' || c == '"'; }

/// Reads the string whose quote is at `at`, and leaves `at` on its closing quote.
std::string read_string(std::string_view code, size_t& at) {
  const char quote = code[at];
  std::string text;
  for (++at; at < code.size() && code[at] != quote; ++at) {
    const bool is_escaped = code[at] == '\\' && at + 1 < code.size();
    const char c = code[is_escaped ? ++at : at];
    text += is_escaped && c == 'n' ? '\n' : is_escaped && c == 't' ? '\t' : c;
  }
  return text;
}

/// The first `part` outside strings and brackets.
size_t find_outside(std::string_view code, std::string_view part) {
  int depth = 0;
  for (size_t at = 0; at < code.size(); ++at) {
    if (depth == 0 && code.substr(at).starts_with(part)) return at;
    depth += contains("([{", code.substr(at, 1)) ? 1 : contains(")]}", code.substr(at, 1)) ? -1 : 0;
    if (is_quote(code[at])) read_string(code, at);
  }
  return kNone;
}

bool names_an_extra(std::string_view code) {
  constexpr std::string_view kExtras[] = {"tool",  "ipython", "document",        "image",
                                          "audio", "video",   "enable_thinking", ".reasoning_content"};
  return std::ranges::any_of(kExtras, [&](std::string_view name) { return contains(code, name); });
}

Truth judge(std::string_view condition, int depth = 0) {
  constexpr int kMaxDepth = 32;
  if (depth > kMaxDepth) return Truth::kMaybe;
  condition = without_outer_spaces(condition);
  if (const size_t at = find_outside(condition, " or "); at != kNone)
    return std::max(judge(condition.substr(0, at), depth + 1), judge(condition.substr(at + 4), depth + 1));
  if (const size_t at = find_outside(condition, " and "); at != kNone)
    return std::min(judge(condition.substr(0, at), depth + 1), judge(condition.substr(at + 5), depth + 1));
  if (condition.starts_with("not ") || condition.starts_with("not("))
    return negated(judge(condition.substr(3), depth + 1));
  if (condition.starts_with('(') && find_outside(condition.substr(1), ")") == condition.size() - 2)
    return judge(condition.substr(1, condition.size() - 2), depth + 1);
  if (condition == "add_generation_prompt") return Truth::kYes;
  if (!names_an_extra(condition)) return Truth::kMaybe;
  constexpr std::string_view kOfAbsence[] = {" is none", " is not defined", " is undefined", "!=", " not in ", "== 0"};
  const bool asks_absence = std::ranges::any_of(kOfAbsence, [&](std::string_view s) { return contains(condition, s); });
  return asks_absence ? Truth::kYes : Truth::kNo;
}

class Outliner {
 public:
  explicit Outliner(TemplateOutline& outline) : outline_(outline) {}

  void add_text(std::string_view text) {
    const Branch& branch = branches_.back();
    if (text.empty() || branch.runs == Truth::kNo) return;
    outline_.texts.emplace_back(text);
    if (!branch.is_reply) return;
    outline_.reply += text;
    if (branch.runs != Truth::kYes) outline_.reply_is_certain = false;
  }

  /// Strings that are subscripts or arguments are not written.
  void add_expression(std::string_view code) {
    for (size_t at = 0; at < code.size(); ++at) {
      const bool follows_a_value =
          at > 0 && (std::isalnum(static_cast<unsigned char>(code[at - 1])) != 0 || code[at - 1] == ']');
      if (is_quote(code[at])) {
        add_text(read_string(code, at));
      } else if ((code[at] == '(' || code[at] == '[') && follows_a_value) {
        at += 1 + std::min(find_outside(code.substr(at + 1), code[at] == '(' ? ")" : "]"), code.size());
      }
    }
    add_code(code);
  }

  void add_statement(std::string_view code) {
    const std::string_view word = code.substr(0, code.find_first_of(" (\n"));
    const std::string_view rest = code.substr(word.size());
    if (word == "if" || word == "for" || word == "macro") branches_.push_back({.is_reply = branches_.back().is_reply});
    if (word == "set" && !names_an_extra(rest.substr(0, rest.find('=')))) return add_expression(code);
    if (branches_.size() == 1) return;
    if (word == "if" || word == "elif") enter(judge(rest));
    if (word == "else") enter(Truth::kYes);
    if (word == "for" || word == "macro") enter(names_an_extra(rest) ? Truth::kNo : Truth::kMaybe);
    if (word == "if" && without_outer_spaces(rest) == "add_generation_prompt") branches_.back().is_reply = true;
    if (word == "endif" || word == "endfor" || word == "endmacro") branches_.pop_back();
    add_code(code);
  }

 private:
  struct Branch {
    Truth runs = Truth::kYes;
    Truth earlier_ran = Truth::kNo;  ///< Of the branches of the same `if`.
    bool is_reply = false;
  };

  void enter(Truth condition) {
    Branch& branch = branches_.back();
    branch.runs = std::min({branches_[branches_.size() - 2].runs, negated(branch.earlier_ran), condition});
    branch.earlier_ran = std::max(branch.earlier_ran, condition);
  }

  void add_code(std::string_view code) {
    if (branches_.back().runs == Truth::kNo) return;
    for (size_t at = 0; at < code.size(); ++at) {
      if (is_quote(code[at])) {
        outline_.code += "'" + read_string(code, at) + "'";
      } else if (code[at] != ' ' && code[at] != '\n') {
        outline_.code += code[at];
      }
    }
    outline_.code += ';';
  }

  TemplateOutline& outline_;
  std::vector<Branch> branches_ = {{}};
};

}  // namespace

TemplateOutline::TemplateOutline(std::string_view source) {
  Outliner outliner(*this);
  while (!source.empty()) {
    size_t open = 0;
    while (open < source.size() && !(source[open] == '{' && source.find_first_of("{%#", open + 1) == open + 1)) ++open;
    outliner.add_text(without_outer_spaces(source.substr(0, open)));
    if (open == source.size()) return;
    const char kind = source[open + 1];
    source.remove_prefix(open + 2);
    const size_t close = kind == '#' ? source.find("#}") : find_outside(source, kind == '{' ? "}}" : "%}");
    if (close == kNone) fail("one of its tags never closes");
    std::string_view tag = source.substr(0, close);
    source.remove_prefix(close + 2);
    if (tag.starts_with('-')) tag.remove_prefix(1);
    if (tag.ends_with('-')) tag.remove_suffix(1);
    if (kind == '{') outliner.add_expression(tag);
    if (kind == '%') outliner.add_statement(without_outer_spaces(tag));
  }
}

std::string TemplateOutline::text_with(std::string_view part) const {
  const auto found = std::find_if(texts.rbegin(), texts.rend(), [&](const auto& text) { return contains(text, part); });
  return found == texts.rend() ? "" : *found;
}

std::string_view without_outer_spaces(std::string_view text) {
  text.remove_prefix(skip_spaces(text, 0));
  return text.substr(0, skip_spaces_back(text, text.size()));
}

}  // namespace milrun::tasks
