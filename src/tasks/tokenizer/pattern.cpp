#include "tasks/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";

[[noreturn]] void fail_on_regex(std::string_view regex, std::string_view cause) {
  fail("the regular expression '{}' cannot be used: {}", to_valid_utf8(regex.substr(0, 200)), cause);
}

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 200> message = {};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

std::string translate_escape(char letter, bool in_class) {
  if (letter == 's') return R"(\p{White_Space})";
  if (letter == 'S') return R"(\P{White_Space})";
  if (letter == 'v') return R"(\x0B)";
  if (letter == 'h') return in_class ? "0-9a-fA-F" : "[0-9a-fA-F]";
  if (letter == 'w') return in_class ? std::string(kWordCharacters) : fmt::format("[{}]", kWordCharacters);
  if (letter == 'W' && !in_class) return fmt::format("[^{}]", kWordCharacters);
  return {'\\', letter};
}

/// Rewrites what PCRE2 would read otherwise than Oniguruma, and refuses what it has no form for.
std::string translate(std::string_view regex) {
  std::string result;
  int depth = 0;  // Of character classes. An inner one adds to the outer.
  for (size_t at = 0; at < regex.size();) {
    const std::string_view rest = regex.substr(at);
    size_t used = 1;
    if (rest.starts_with("\\u") && rest.size() >= 6) {
      result += fmt::format("\\x{{{}}}", rest.substr(2, 4));
      used = 6;
    } else if (rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{")) {
      used = std::min(rest.find('}'), rest.size() - 1) + 1;
      result += rest.substr(0, used);
    } else if (rest[0] == '\\' && rest.size() > 1) {
      result += translate_escape(rest[1], depth > 0);
      used = 2;
    } else if (depth > 0 && rest.starts_with("[:")) {
      used = std::min(rest.find(']'), rest.size() - 1) + 1;
      result += rest.substr(0, used);
    } else if (depth > 0 && (rest.starts_with("&&") || rest.starts_with("[^"))) {
      fail_on_regex(regex, "intersections and inner negations of character classes are not supported");
    } else if (rest[0] == '[') {
      if (depth++ == 0) result += '[';
    } else if (rest[0] == ']' && depth > 0) {
      if (--depth == 0) result += ']';
    } else if (depth == 0 && (rest.starts_with("}+") || rest.starts_with("{,"))) {
      fail_on_regex(regex, "the repeats {,n} and {n,m}+ are not supported");
    } else {
      result += rest[0];
    }
    at += used;
  }
  return result;
}

std::vector<Match> find_all(const pcre2_code& code, std::string_view regex, std::string_view text) {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(pcre2_match_data_create(1, nullptr),
                                                                            pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !context) fail_environment("out of memory");
  // Enough to backtrack over the whole text a few times, and no more.
  pcre2_set_match_limit(context.get(), std::min<size_t>(100'000 + 20 * text.size(), UINT32_MAX));
  // The limit is in KB: 64 MB, plus a backtracking point for each byte of the text.
  pcre2_set_heap_limit(context.get(), std::min<size_t>(65'536 + text.size() / 2, UINT32_MAX));

  std::vector<Match> matches;
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
  for (size_t at = 0; at <= text.size();) {
    int status = pcre2_match(&code, subject, text.size(), at, PCRE2_NO_UTF_CHECK, data.get(), context.get());
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) {
      status =
          pcre2_match(&code, subject, text.size(), at, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, data.get(), context.get());
    }
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail_on_regex(regex, describe(status));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data.get());
    const Match match = {std::min(ends[0], ends[1]), ends[1]};
    at = match.end;
    if (match.begin == match.end) {
      if (at < text.size()) next_character(text, at);
      if (match.end == text.size()) ++at;
      if (!matches.empty() && matches.back().end == match.end) continue;
    }
    matches.push_back(match);
  }
  return matches;
}

}  // namespace

Pattern literal_pattern(std::string_view literal) {
  return [literal = std::string(literal)](std::string_view text) {
    std::vector<Match> matches;
    if (literal.empty()) return matches;
    for (size_t at = text.find(literal); at != std::string_view::npos; at = text.find(literal, at + literal.size())) {
      matches.push_back({at, at + literal.size()});
    }
    return matches;
  };
}

Pattern regex_pattern(std::string_view regex) {
  const std::string translated = translate(regex);
  int problem = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.c_str()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &problem, &offset, nullptr),
      pcre2_code_free);
  if (!code) fail_on_regex(regex, describe(problem));
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // Where this fails, the interpreter does the work.
  return [code, regex = std::string(regex)](std::string_view text) { return find_all(*code, regex, text); };
}

Pattern character_pattern(bool (*test)(char32_t)) {
  return [test](std::string_view text) {
    std::vector<Match> matches;
    for (size_t at = 0; at < text.size();) {
      const size_t begin = at;
      if (test(next_character(text, at))) matches.push_back({begin, at});
    }
    return matches;
  };
}

Pattern read_pattern(JsonView json) {
  return json["Regex"].is_null() ? literal_pattern(json["String"].text()) : regex_pattern(json["Regex"].text());
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement) {
  std::string result;
  size_t at = 0;
  for (const Match& match : pattern(text)) {
    result.append(text, at, match.begin - at).append(replacement);
    at = match.end;
  }
  return result.append(text, at);
}

}  // namespace milrun::tasks
