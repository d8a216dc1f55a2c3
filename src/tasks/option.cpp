#include "tasks/option.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "core/ascii.h"

namespace milrun::tasks {

Option::Option(std::string_view name, Binding binding, std::string_view placeholder, std::string help,
               OptionRules rules)
    : name(name),
      binding(std::move(binding)),
      placeholder(placeholder),
      help(std::move(help)),
      rules(std::move(rules)) {}

std::string Option::keyword() const {
  std::string keyword(rules.keyword.empty() ? name : rules.keyword);
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

bool Option::has_no_default() const {
  const OptionValue& initial = binding.initial;
  if (const auto* range = std::get_if<IntegerRange>(&rules.range))
    return binding.is_optional || std::get<std::int64_t>(initial) < range->first;
  return binding.is_optional || initial == OptionValue(std::string()) || initial == OptionValue(Strings());
}

bool Option::parse(const std::string& text) const {
  if (is<std::string>()) return binding.set(text);
  if (is<Strings>()) return binding.set(rules.syntax == Syntax::kNames ? split_names({text}) : Strings{text});
  if (is<bool>()) return (same_letters(text, "true") || same_letters(text, "false")) && binding.set(text.size() == 4);
  if (text.empty() && binding.is_optional) return true;
  char* end = nullptr;
  errno = 0;
  const OptionValue number = is<double>() ? OptionValue(std::strtod(text.c_str(), &end))
                                          : OptionValue(std::int64_t{std::strtoll(text.c_str(), &end, 0)});
  const bool overflows = !is<double>() && errno == ERANGE;
  return !overflows && end == text.c_str() + text.size() && binding.set(number);
}

OptionList operator+(OptionList first, const OptionList& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

OptionList merged(OptionList first, const OptionList& second) {
  // Going backwards, each new option lands before the one that follows it in `second`.
  auto place = first.end();
  for (const Option& option : OptionList(second.rbegin(), second.rend())) {
    const auto twin = std::ranges::find(first, option.name, &Option::name);
    if (twin == first.end()) {
      place = first.insert(place, option);
      continue;
    }
    twin->binding.set = [one = twin->binding.set, other = option.binding.set](const OptionValue& value) {
      return one(value) && other(value);
    };
    place = twin;
  }
  return first;
}

Strings split_names(const Strings& lists) {
  Strings names;
  for (const std::string& list : lists) {
    names.emplace_back();
    for (size_t i = 0; i < list.size(); ++i) {
      if (list[i] == ',') {
        names.emplace_back();
      } else {
        names.back() += list.compare(i, 2, "\\,") == 0 ? list[++i] : list[i];
      }
    }
  }
  for (std::string& name : names) name = trimmed(name, " \t\n\v\f\r");
  return names;
}

const Option* find_option(const OptionList& options, std::string_view name) {
  const auto found = std::ranges::find(options, name, &Option::name);
  return found == options.end() ? nullptr : &*found;
}

}  // namespace milrun::tasks
