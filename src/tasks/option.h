// An option is declared once, as data: its name, the field that it sets, its help and its rules. The command makes a
// flag of it (cli/main.cpp), Python a keyword (python/src/tasks.cpp), and the server a field of a request or a
// setting of one model (cli/serve.cpp).
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace milrun::tasks {

using Strings = std::vector<std::string>;
using OptionValue = std::variant<bool, std::int64_t, double, std::string, Strings>;

/// Where an option's value goes. The field must outlive it, and what the field holds now is the option's default.
struct Binding {
  template <class Field>
  Binding(Field* field) : Binding(field, *field, false) {}
  template <class Value>
  Binding(std::optional<Value>* field) : Binding(field, Value(), true) {}
  Binding(OptionValue initial, std::function<bool(const OptionValue&)> set)
      : initial(std::move(initial)), set(std::move(set)) {}

  OptionValue initial;  ///< Its alternative is the option's type.
  bool is_optional = false;
  /// Returns false for an integer that does not fit the field.
  std::function<bool(const OptionValue&)> set;

 private:
  template <class Field, class Value>
  Binding(Field* field, const Value& value, bool is_optional) : is_optional(is_optional) {
    using Stored = std::conditional_t<std::is_integral_v<Value> && !std::is_same_v<Value, bool>, std::int64_t, Value>;
    initial = static_cast<Stored>(value);
    set = [field](const OptionValue& given) {
      if constexpr (std::is_same_v<Stored, std::int64_t>) {
        if (!std::in_range<Value>(std::get<Stored>(given))) return false;
      }
      *field = static_cast<Value>(std::get<Stored>(given));
      return true;
    };
  }
};

/// For a value that must be converted or checked on its way to a field. `take` throws if it refuses the value.
template <class Value, class Take>
Binding setter(Take take, Value initial = {}) {
  return {std::move(initial), [take](const OptionValue& given) {
            take(std::get<Value>(given));
            return true;
          }};
}

/// How a string is read.
enum class Syntax : std::uint8_t {
  kAny,
  kNotEmpty,  ///< An empty one is most often a shell variable that was not set.
  kPath,      ///< A path or an "hf:" name. It is not empty either.
  kNames,     ///< The command takes "a, b, c", where "\," is a comma within a name. Python takes a list.
  kChoices,   ///< The command takes several of the choices as "a,b".
  kSize,      ///< The command takes a unit after the integer, as in "64MB".
};

/// Both ends are allowed.
using IntegerRange = std::pair<std::int64_t, std::int64_t>;
using RealRange = std::pair<double, double>;

struct OptionRules {
  Syntax syntax = Syntax::kAny;
  std::variant<std::monostate, IntegerRange, RealRange> range;
  /// For the command's check and Python's type hint. The task checks the value too, since the others do not.
  Strings choices;

  // For the command.
  bool is_required = false;
  std::string needs;  ///< This and `excludes` name an earlier option.
  std::string excludes;
  std::string_view negative_help;  ///< If set, the flag has a twin "no-NAME", with this help.
  std::string_view heading;        ///< In the help.
  char letter = 0;                 ///< A short flag.
  /// Whether two command lines that differ in it are different jobs, which may not replace each other's outputs.
  bool changes_results = true;

  // For Python.
  std::string_view keyword;   ///< By default the name, with '_' for '-'.
  std::string_view expected;  ///< Replaces "a number from A to B" in the error for an integer that is too small.

  // For the server.
  bool in_requests = false;            ///< A request may set it, under Python's keyword.
  std::string_view serve_help;         ///< If set, `serve` takes it: a flag for all the models, or NAME=VALUE for one.
  std::string_view serve_placeholder;  ///< By default, that of the command.
};

struct Option {
  /// A name in capitals is a positional argument. A flag whose name starts with "no-" sets its field to false.
  Option(std::string_view name, Binding binding, std::string_view placeholder, std::string help,
         OptionRules rules = {});

  template <class Value>
  bool is() const {
    return std::holds_alternative<Value>(binding.initial);
  }
  bool is_positional() const { return name[0] >= 'A' && name[0] <= 'Z'; }
  std::string keyword() const;
  /// Whether the default stands for "not given", which Python spells None.
  bool has_no_default() const;
  /// Sets the field from its value as text. Returns false if that is not of the option's type.
  bool parse(const std::string& text) const;

  std::string name;
  Binding binding;
  std::string placeholder;  ///< Stands for the value in the help, such as "N". A flag has none.
  std::string help;
  OptionRules rules;
};

using OptionList = std::vector<Option>;

OptionList operator+(OptionList first, const OptionList& second);

/// The options of both lists, for a command that serves two kinds of task. One that is in both sets both fields, and
/// has the help and rules of the first.
OptionList merged(OptionList first, const OptionList& second);

/// Splits each list at its commas. "\," is a comma within a name.
Strings split_names(const Strings& lists);

/// Null if there is none.
const Option* find_option(const OptionList& options, std::string_view name);

}  // namespace milrun::tasks
