#include "fuzz/engine/program_mutator.h"

#include <vector>

#include "fuzz/engine/tokens.h"

namespace milrun::fuzz {
namespace {

bool is_declared(const Tokens& tokens, int at) { return tokens.is_word(at) && tokens[at - 1] == ">"; }

bool is_used(const Tokens& tokens, int at) {
  return tokens.is_word(at) && (tokens[at + 1] == "," || tokens[at + 1] == ")") &&
         (tokens[at - 1] == "=" || tokens[at - 1] == "," || tokens[at - 2] == "=" || tokens[at - 2] == "->");
}

/// A value that is defined before the statement at that place; more often a recent one.
std::string_view earlier_name(const Tokens& tokens, int at, Random& random) {
  while (at > 0 && tokens[at] != ";" && tokens[at] != "{") --at;
  std::vector<std::string_view> names;
  for (; at > 0; --at) {
    if (is_declared(tokens, at)) names.push_back(tokens[at]);
  }
  return names.empty() ? "x" : random.one_in(2) ? names.front() : random.among(names);
}

std::string_view between(std::string_view text, std::string_view before, std::string_view after) {
  const size_t end = text.find(after);
  const size_t start = end == std::string_view::npos || end == 0 ? std::string_view::npos : text.rfind(before, end - 1);
  return start == std::string_view::npos ? "" : text.substr(start + before.size(), end - start - before.size());
}

}  // namespace

std::string with_statement(std::string_view program, std::string_view statement, Random& random) {
  const Tokens tokens(program);
  int arrow = tokens.size();
  while (arrow > 0 && tokens[arrow] != "->") --arrow;
  if (arrow == 0 || tokens[arrow + 1] != "(") return std::string(program);

  const std::string name = "n" + std::to_string(random.below(1000));
  const Tokens parts(statement);
  std::string added;
  for (int at = 0; at < parts.size(); ++at) {
    added.append(is_declared(parts, at) ? name : is_used(parts, at) ? earlier_name(tokens, arrow, random) : parts[at]);
    if (parts[at] == "," || is_declared(parts, at + 1) || parts[at] == "=" || parts[at + 1] == "=") added += ' ';
  }
  const bool is_only_output = tokens[arrow + 3] == ")" && !random.one_in(3);
  return tokens.replaced(arrow - 1, arrow + (is_only_output ? 3 : 2),
                         added + ";\n} -> (" + name + (is_only_output ? "" : ", "));
}

std::string rewired(std::string_view program, Random& random) {
  const Tokens tokens(program);
  std::vector<int> operands;
  for (int at = 0; at < tokens.size(); ++at) {
    const bool is_argument = tokens[at - 1] == "=" && (tokens[at - 3] == "(" || tokens[at - 3] == ",");
    if (is_used(tokens, at) || (is_argument && tokens[at] == "tensor")) operands.push_back(at);
  }
  if (operands.empty()) return std::string(program);
  const int at = random.among(operands);
  return tokens.replaced(at, tokens.end_of_phrase(at), earlier_name(tokens, at, random));
}

std::string repaired(std::string_view program, std::string_view outcome, Random& random) {
  const std::string_view error = outcome.substr(0, outcome.find('\n'));
  const std::string_view unknown = between(error, "'", "' is used, but nothing before it");
  const std::string_view misdeclared = between(error, "declares '", "' as ");
  const std::string_view type = between(error, "it gives ", ", and the program declares '");
  if (unknown.empty() && type.empty()) return "";
  const Tokens tokens(program);
  for (int at = 0; at < tokens.size(); ++at) {
    if (tokens[at] == unknown && is_used(tokens, at))
      return tokens.replaced(at, at + 1, earlier_name(tokens, at, random));
    if (tokens[at] != misdeclared || !is_declared(tokens, at)) continue;
    // The ops that follow mostly keep the type.
    const std::string wrong(tokens.text_of(tokens.opener_of(at - 1) - 1, at));
    std::string text(program);
    size_t place = tokens[at].data() - program.data();
    for (place = text.rfind(wrong, place); place != std::string::npos;
         place = text.find(wrong + ' ', place + type.size())) {
      text.replace(place, wrong.size(), type);
    }
    return text;
  }
  return "";
}

}  // namespace milrun::fuzz
