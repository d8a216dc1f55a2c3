// The pre-tokenizers of tokenizer.json, which split a text into words. Each hands its words straight to the next.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/components.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

/// What becomes of the matches of a split.
enum class Behavior : std::uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior read_behavior(JsonView json) {
  static constexpr std::array<std::string_view, 5> kNames = {"Removed", "Isolated", "MergedWithPrevious",
                                                             "MergedWithNext", "Contiguous"};
  const auto* found = std::ranges::find(kNames, json.text_or("Isolated"));
  if (found == kNames.end()) fail("the behavior '{}' is unknown", json.text());
  return static_cast<Behavior>(found - kNames.begin());
}

bool stay_together(Behavior behavior, bool left_matches, bool right_matches) {
  if (behavior == Behavior::kMergedWithPrevious) return !left_matches && right_matches;
  if (behavior == Behavior::kMergedWithNext) return left_matches && !right_matches;
  return behavior == Behavior::kContiguous && left_matches == right_matches;
}

PreTokenizer split(Pattern pattern, Behavior behavior, bool invert = false) {
  return [=, pattern = std::move(pattern)](const Word& word, WordSink take) {
    std::optional<Word> held;  // The next part may join it.
    bool previous_matches = false;
    const auto add = [&](size_t begin, size_t end, bool matches) {
      const std::string_view part = std::string_view(word.text).substr(begin, end - begin);
      if (held && stay_together(behavior, previous_matches, matches)) {
        held->text += part;
      } else if (!matches || behavior != Behavior::kRemoved) {
        if (held) take(std::move(*held));
        held = Word{std::string(part), word.starts_text && begin == 0};
      }
      previous_matches = matches;
    };
    size_t at = 0;
    for (const Match& match : pattern(word.text)) {
      if (match.begin > at) add(at, match.begin, invert);
      add(match.begin, match.end, !invert);
      at = match.end;
    }
    if (at < word.text.size()) add(at, word.text.size(), invert);
    if (held) take(std::move(*held));
  };
}

void add_byte_level(JsonView json, std::optional<bool> add_prefix_space, std::vector<PreTokenizer>& components) {
  if (add_prefix_space.value_or(json["add_prefix_space"].flag_or(true))) {
    components.emplace_back([](Word word, WordSink take) {
      if (!word.text.starts_with(' ')) word.text.insert(0, " ");
      take(std::move(word));
    });
  }
  if (json["use_regex"].flag_or(true)) {
    constexpr std::string_view kGpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    components.push_back(split(regex_pattern(kGpt2), Behavior::kIsolated));
  }
  components.emplace_back(
      [](const Word& word, WordSink take) { take({bytes_to_alphabet(word.text), word.starts_text}); });
}

void add_metaspace(JsonView json, std::vector<PreTokenizer>& components) {
  const std::string mark = read_insertion(json["replacement"]);
  const std::string scheme(read_prepend_scheme(json));
  components.emplace_back([mark, scheme, space = literal_pattern(" ")](Word word, WordSink take) {
    word.text = replace_all(word.text, space, mark);
    const bool prepend = scheme == "always" || (scheme == "first" && word.starts_text);
    if (prepend && !word.text.starts_with(mark)) word.text.insert(0, mark);
    take(std::move(word));
  });
  if (json["split"].flag_or(true)) components.push_back(split(literal_pattern(mark), Behavior::kMergedWithNext));
}

void add_pre_tokenizers(JsonView json, std::optional<bool> add_prefix_space, std::vector<PreTokenizer>& components) {
  const std::string_view type = json["type"].text();
  if (type == "ByteLevel") {
    add_byte_level(json, add_prefix_space, components);
  } else if (type == "Metaspace") {
    add_metaspace(json, components);
  } else if (type == "BertPreTokenizer") {
    components.push_back(split(character_pattern(is_space), Behavior::kRemoved));
    components.push_back(split(character_pattern(is_punctuation), Behavior::kIsolated));
  } else if (type == "WhitespaceSplit") {
    components.push_back(split(character_pattern(is_space), Behavior::kRemoved));
  } else if (type == "Whitespace") {
    components.push_back(split(regex_pattern(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), Behavior::kRemoved, true));
  } else if (type == "Punctuation") {
    components.push_back(split(character_pattern(is_punctuation), read_behavior(json["behavior"])));
  } else if (type == "Digits") {
    const bool each = json["individual_digits"].flag_or(false);
    components.push_back(split(character_pattern(is_number), each ? Behavior::kIsolated : Behavior::kContiguous));
  } else if (type == "CharDelimiterSplit") {
    components.push_back(split(literal_pattern(json["delimiter"].text()), Behavior::kRemoved));
  } else if (type == "Split") {
    components.push_back(
        split(read_pattern(json["pattern"]), read_behavior(json["behavior"]), json["invert"].flag_or(false)));
  } else {
    fail("the pre-tokenizer '{}' is not supported", type);
  }
}

/// One text on its way through the components.
struct Run {
  void pass(Word word, size_t index) {
    if (word.text.empty()) return;
    check_growth(original_size, sizes[index] += word.text.size());
    if (index == components.size()) return take(std::move(word));
    components[index](std::move(word), [&](Word&& part) { pass(std::move(part), index + 1); });
  }

  const std::vector<PreTokenizer>& components;
  WordSink take;
  size_t original_size;
  std::vector<size_t> sizes;  ///< Of all that has reached each component.
};

}  // namespace

PreTokenizer read_pre_tokenizer(JsonView json, std::optional<bool> add_prefix_space) {
  std::vector<PreTokenizer> components;
  for (const JsonView& component : flatten_sequence(json, "pretokenizers"))
    add_pre_tokenizers(component, add_prefix_space, components);
  return [components = std::move(components)](Word text, WordSink take) {
    Run run = {components, take, text.text.size(), std::vector<size_t>(components.size() + 1)};
    run.pass(std::move(text), 0);
  };
}

}  // namespace milrun::tasks
