#include "diagnose/compare/labels.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "core/ascii.h"
#include "core/error.h"

namespace milrun::diagnose {
namespace {

using Indices = std::vector<int64_t>;

/// Also of "3.0" and "3.0e+00", as tables of floats have them.
std::optional<int64_t> whole_number(std::string_view text) {
  constexpr double kLargest = 1e15;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value == std::floor(value) && std::abs(value) < kLargest ? std::optional<int64_t>(value) : std::nullopt;
}

std::vector<std::string> parts_of(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (const std::string_view part = trimmed(text.substr(0, end)); !part.empty()) parts.emplace_back(part);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

/// Whether it starts with an id of WordNet, such as "n01440764", as the classes of ImageNet do.
constexpr size_t kSynsetLength = 9;
bool starts_with_synset(std::string_view name) {
  return name.size() >= kSynsetLength && name[0] == 'n' &&
         name.substr(1, kSynsetLength).find_first_not_of("0123456789") >= kSynsetLength - 1 &&
         (name.size() == kSynsetLength || name[kSynsetLength] == ' ');
}

/// The forms by which a name is known, from the surest to the loosest. For "n01440764 Tench, Tinca_tinca" they are
/// itself; the same in plain letters, its id, and the rest; "tench"; and "tinca tinca".
using Spellings = std::array<std::vector<std::string>, 4>;
Spellings spellings_of(const std::string& name) {
  if (const std::optional<int64_t> number = whole_number(trimmed(name))) return {{{std::to_string(*number)}}};
  std::string plain = lower_case(trimmed(name));
  std::ranges::replace_if(plain, [](char c) { return c == '_' || c == '-'; }, ' ');
  Spellings spellings{{{name}, {plain}}};
  if (starts_with_synset(plain)) {
    spellings[1].push_back(plain.substr(0, kSynsetLength));
    plain = trimmed(plain.substr(kSynsetLength));
    if (!plain.empty()) spellings[1].push_back(plain);
  }
  for (std::string& synonym : parts_of(plain, ','))
    spellings[spellings[2].empty() ? 2 : 3].push_back(std::move(synonym));
  return spellings;
}

class ClassFinder {
 public:
  ClassFinder(const std::vector<std::string>& names, int64_t count) : count_(count) {
    // Where the classes are numbers, such as 1 to 10, a number is a name and never an index.
    if (!names.empty() && std::ranges::all_of(names, [](const auto& name) { return whole_number(name).has_value(); }))
      count_ = 0;
    for (int64_t index = 0; index < std::ssize(names); ++index) {
      const Spellings spellings = spellings_of(names[index]);
      for (size_t level = 0; level < spellings.size(); ++level) {
        for (const std::string& spelling : spellings[level]) known_[level][spelling].push_back(index);
      }
    }
  }

  Indices by_name(const std::string& label) const {
    for (const std::vector<std::string>& spellings : spellings_of(label)) {
      for (const auto& known : known_) {
        for (const std::string& spelling : spellings) {
          if (const auto found = known.find(spelling); found != known.end()) return found->second;
        }
      }
    }
    return {};
  }

  /// The deepest part that is a name, or else the deepest that is an index.
  Indices find(const std::vector<std::string>& parts) const {
    for (const std::string& part : std::views::reverse(parts)) {
      if (Indices found = by_name(part); !found.empty()) return found;
    }
    for (const std::string& part : std::views::reverse(parts)) {
      const std::optional<int64_t> index = whole_number(part);
      if (index && *index >= 0 && *index < count_) return {*index};
    }
    return {};
  }

 private:
  int64_t count_;
  std::array<std::map<std::string, Indices>, std::tuple_size_v<Spellings>> known_;
};

std::string describe_classes(const std::vector<std::string>& names, int64_t count) {
  constexpr size_t kShown = 3;
  if (names.empty()) return fmt::format("which have only the indices 0 to {}; name them with --classes", count - 1);
  return fmt::format("which are {}{}", quoted_list(std::span(names).first(std::min(names.size(), kShown))),
                     names.size() > kShown ? fmt::format(" and {} more", names.size() - kShown) : "");
}

}  // namespace

MatchedLabels match_labels(const Labels& labels, const std::vector<std::string>& names, int64_t count) {
  const ClassFinder finder(names, count);
  std::map<std::string, Indices> found;
  std::set<std::string> unknown;
  for (const std::string& label : labels.values) {
    if (trimmed(label).empty() || found.contains(label)) continue;
    found[label] = finder.find(labels.are_folders ? parts_of(label, '/') : std::vector{std::string(trimmed(label))});
    if (found[label].empty()) unknown.insert(label);
  }

  MatchedLabels matched;
  const bool has_match = unknown.size() < found.size();
  const bool lacks_their_names = names.empty() || std::ranges::all_of(unknown, starts_with_synset);
  if (labels.are_folders && !has_match && lacks_their_names && std::ssize(found) == count) {
    int64_t index = 0;
    for (auto& entry : found) entry.second = {index++};
    matched.note = fmt::format("The {} folders are taken as the classes in sorted order, as by torchvision.", count);
  } else if (labels.are_folders && !has_match) {
    if (!unknown.empty()) {
      matched.note = fmt::format("There is no accuracy, since no folder such as '{}' is one of the classes, {}.",
                                 *unknown.begin(), describe_classes(names, count));
    }
    return matched;
  } else if (!unknown.empty()) {
    fail_input("{}: the {} '{}'{} is none of the model's classes, {}{}", labels.source,
               labels.are_folders ? "folder" : "label", *unknown.begin(),
               unknown.size() > 1 ? fmt::format(", like {} more,", unknown.size() - 1) : "",
               describe_classes(names, count), labels.are_folders ? "; if folders are no labels, add --no-labels" : "");
  }
  for (const std::string& label : labels.values) matched.classes.push_back(found[label]);
  return matched;
}

}  // namespace milrun::diagnose
