#include "tasks/jinja/builtins.h"

#include <algorithm>
#include <clocale>
#include <ctime>
#include <initializer_list>
#include <utility>

#include "core/ascii.h"
#include "core/error.h"
#include "tasks/jinja/operators.h"
#include "tasks/jinja/strings.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::jinja {
namespace {

using Kind = Value::Kind;

constexpr size_t kNone = std::string_view::npos;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// Whether the call has so many arguments after the first, and none by name.
bool has(const Arguments& arguments, size_t least, size_t most) {
  return arguments.plain.size() > least && arguments.plain.size() <= most + 1 && !arguments.named.is_true();
}

Value stripped(std::string_view name, std::string_view text, const Values& plain, Heap& heap) {
  const bool is_white = plain.size() == 1 || plain[1].kind == Kind::kNone;
  const std::string_view characters = is_white ? "" : plain[1].as_string();
  heap.charge(text.size() * (1 + characters.size() / 16));
  if (name != "rstrip") text = is_white ? strip_start(text) : strip_start(text, characters);
  if (name != "lstrip") text = is_white ? strip_end(text) : strip_end(text, characters);
  return Value::view(text);
}

/// A negative `max_splits` is no limit.
Values split(std::string_view text, std::string_view gap, std::int64_t max_splits, Heap& heap) {
  if (gap.empty()) fail("milrun does not split at, or replace, an empty string");
  heap.charge(text.size());
  Values pieces;
  for (size_t end = 0; std::ssize(pieces) != max_splits && (end = position_of(text, gap)) != kNone;) {
    heap.append(pieces, Value::view(text.substr(0, end)));
    text.remove_prefix(end + gap.size());
  }
  pieces.push_back(Value::view(text));
  return pieces;
}

Value recased(std::string_view name, std::string_view text, Heap& heap) {
  std::string result = lower_case(text);
  bool starts_word = true;
  for (char& c : result) {
    if (static_cast<unsigned char>(c) >= 0x80) fail("milrun applies '{}' only to ASCII", name);
    const bool is_letter = c >= 'a' && c <= 'z';
    if (name == "title" && !is_letter && c != ' ') fail("milrun applies 'title' only to letters and spaces");
    if (is_letter && (name == "upper" || (name != "lower" && starts_word))) c = static_cast<char>(c - 'a' + 'A');
    starts_word = name == "title" && c == ' ';
  }
  return heap.string(std::move(result));
}

bool has_affix(std::string_view name, std::string_view text, const Value& affixes, Heap& heap) {
  const Values choices = affixes.kind == Kind::kList ? heap.items_of(affixes) : Values{affixes};
  return std::ranges::any_of(choices, [&](const Value& affix) {
    heap.charge(affix.characters.size());
    return name == "startswith" ? text.starts_with(affix.as_string()) : text.ends_with(affix.as_string());
  });
}

/// Undefined if there is no such method.
Value string_method(std::string_view name, std::string_view text, const Arguments& arguments, Heap& heap) {
  const Values& plain = arguments.plain;
  if (is_one_of(name, {"strip", "lstrip", "rstrip"}) && has(arguments, 0, 1)) return stripped(name, text, plain, heap);
  if (is_one_of(name, {"lower", "upper", "capitalize", "title"}) && has(arguments, 0, 0))
    return recased(name, text, heap);
  if (is_one_of(name, {"startswith", "endswith"}) && has(arguments, 1, 1))
    return Value::boolean(has_affix(name, text, plain[1], heap));
  if (name == "split" && has(arguments, 1, 2))
    return heap.list(split(text, plain[1].as_string(), plain.size() > 2 ? plain[2].as_integer() : -1, heap));
  if (name == "replace" && has(arguments, 2, 3)) {
    const Values pieces = split(text, plain[1].as_string(), plain.size() > 3 ? plain[3].as_integer() : -1, heap);
    return joined(pieces, plain[2].as_string(), heap);
  }
  return {};
}

Values dict_view(std::string_view name, const Value& dict, Heap& heap) {
  Values view;
  for (size_t i = 0; i < dict.items->size(); i += 2) {
    const Value key = (*dict.items)[i];
    const Value value = (*dict.items)[i + 1];
    heap.append(view, name == "keys" ? key : name == "values" ? value : heap.list({key, value}));
  }
  return view;
}

Value attribute_of(const Value& item, const Value& name, Heap& heap) {
  heap.charge(name.characters.size());
  if (name.characters.find_first_of(".0123456789") != kNone) fail("milrun does not follow a path of attributes");
  return item_of(item, name, heap);
}

/// select, reject, selectattr and rejectattr.
Value selected(std::string_view name, const Values& plain, Heap& heap) {
  const size_t test = name.ends_with("attr") ? 2 : 1;
  Values kept;
  for (const Value& item : plain[0].is_true() ? heap.items_of(plain[0]) : Values()) {
    Values operands = {test == 2 ? attribute_of(item, plain[1], heap) : item};
    if (plain.size() > test + 1) operands.push_back(plain[test + 1]);
    const bool passes =
        plain.size() > test ? passes_test(plain[test].as_string(), operands, heap) : operands[0].is_true();
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return heap.list(std::move(kept), Kind::kGenerator);
}

std::int64_t length_of(const Value& value, Heap& heap) {
  if (value.kind == Kind::kGenerator) fail("a generator has no length");
  if (value.kind == Kind::kList) return std::ssize(*value.items);
  heap.charge(value.characters.size());
  return value.is_string() ? std::ranges::count_if(value.characters, starts_character)
                           : std::ssize(heap.items_of(value));
}

/// In English, whatever the locale.
Value now(std::string_view format, Heap& heap) {
  constexpr size_t kMaxBytes = 1024;
  heap.charge(4 * kMaxBytes + format.size());
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::time_t seconds = std::time(nullptr);
  std::tm date{};
  char text[kMaxBytes];
  const size_t size = strftime_l(text, sizeof text, std::string(format).c_str(), localtime_r(&seconds, &date), english);
  return heap.string(to_valid_utf8({text, size}));
}

Value range(const Values& plain, Heap& heap) {
  constexpr size_t kMaxNumbers = 100'000;  // As in Jinja's sandbox, which transformers uses.
  const Value step = plain.size() > 2 ? plain[2] : Value::integer(1);
  const Value& stop = plain[plain.size() > 1 ? 1 : 0];
  if (step.as_integer() == 0) fail("a range has the step 0");
  Values numbers;
  for (Value at = Value::integer(plain.size() > 1 ? plain[0].as_integer() : 0);
       step.number > 0 ? at.number < stop.as_integer() : at.number > stop.as_integer();
       at = apply_operator("+", at, step, heap)) {
    if (numbers.size() == kMaxNumbers) fail("a range has more than {} numbers", kMaxNumbers);
    heap.append(numbers, at);
  }
  return heap.list(std::move(numbers));
}

}  // namespace

Value apply_filter(std::string_view name, const Arguments& arguments, Heap& heap) {
  const Values& plain = arguments.plain;
  const Value& value = plain[0];
  if (is_one_of(name, {"trim", "lower", "upper", "capitalize", "title", "replace"})) {
    const Value result = string_method(name == "trim" ? "strip" : name, heap.text_of(value), arguments, heap);
    if (result.is_defined()) return result;
  }
  if (is_one_of(name, {"default", "d"}) && has(arguments, 0, 2)) {
    const bool stays = plain.size() > 2 && plain[2].is_true() ? value.is_true() : value.is_defined();
    return stays ? value : plain.size() > 1 ? plain[1] : Value::view("");
  }
  if (name == "join" && has(arguments, 0, 1))
    return joined(heap.items_of(value), plain.size() > 1 ? heap.text_of(plain[1]) : "", heap);
  if (is_one_of(name, {"select", "reject"}) && has(arguments, 0, 2)) return selected(name, plain, heap);
  if (is_one_of(name, {"selectattr", "rejectattr"}) && has(arguments, 1, 3)) return selected(name, plain, heap);
  if (const Value* attribute = heap.find(arguments.named, Value::view("attribute"));
      name == "map" && attribute != nullptr && plain.size() == 1 && arguments.named.items->size() == 2) {
    Values items = heap.items_of(value);
    for (Value& item : items) item = attribute_of(item, *attribute, heap);
    return heap.list(std::move(items), Kind::kGenerator);
  }
  if (has(arguments, 0, 0)) {
    if (name == "string") return Value::view(heap.text_of(value));
    if (name == "int" && value.is_number()) return Value::integer(value.number);
    if (name == "length" || name == "count") return Value::integer(length_of(value, heap));
    if (name == "list") return heap.list(heap.items_of(value));
    if (name == "items" && value.kind == Kind::kDict) return heap.list(dict_view(name, value, heap), Kind::kGenerator);
    if (name == "first" || name == "last") {
      const Values items = heap.items_of(value);
      return items.empty() ? Value() : name == "first" ? items.front() : items.back();
    }
  }
  fail("milrun lacks the filter '{}', for {} and these arguments", name, value.description());
}

bool passes_test(std::string_view name, const Values& arguments, Heap& heap) {
  constexpr std::pair<std::string_view, Kind> kKinds[] = {{"undefined", Kind::kUndefined}, {"none", Kind::kNone},
                                                          {"boolean", Kind::kBool},        {"integer", Kind::kInteger},
                                                          {"string", Kind::kString},       {"mapping", Kind::kDict}};
  const Value& value = arguments[0];
  if (arguments.size() == 2 && is_one_of(name, {"equalto", "eq", "==", "ne", "!=", "in"})) {
    const std::string_view symbol = name[0] == 'e' ? "==" : name == "ne" ? "!=" : name;
    return apply_operator(symbol, value, arguments[1], heap).is_true();
  }
  if (arguments.size() == 1) {
    for (const auto& [known, kind] : kKinds) {
      if (name == known) return value.kind == kind;
    }
    const bool is_sequence =
        !value.is_defined() || value.is_string() || value.kind == Kind::kList || value.kind == Kind::kDict;
    if (name == "defined") return value.is_defined();
    if (name == "number") return value.is_number();
    if (name == "true" || name == "false") return value.kind == Kind::kBool && value.is_true() == (name == "true");
    if (name == "odd" || name == "even") return (value.as_integer() % 2 == 0) == (name == "even");
    if (name == "sequence") return is_sequence;
    if (name == "iterable") return is_sequence || value.kind == Kind::kGenerator;
  }
  fail("milrun lacks the test '{}'", to_valid_utf8(name.substr(0, 40)));
}

Value call_method(std::string_view name, const Arguments& arguments, Heap& heap) {
  const Value& owner = arguments.plain[0];
  if (owner.is_string()) {
    if (const Value result = string_method(name, owner.characters, arguments, heap); result.is_defined()) return result;
  } else if (owner.kind == Kind::kDict && name == "get" && has(arguments, 1, 2)) {
    const Value* value = heap.find(owner, arguments.plain[1]);
    return value != nullptr ? *value : arguments.plain.size() > 2 ? arguments.plain[2] : Value::none();
  } else if (owner.kind == Kind::kDict && is_one_of(name, {"items", "keys", "values"}) && has(arguments, 0, 0)) {
    return heap.list(dict_view(name, owner, heap));
  }
  fail("milrun lacks the method '{}', for {} and these arguments", name, owner.description());
}

bool is_function(std::string_view name) {
  return is_one_of(name, {"namespace", "dict", "range", "raise_exception", "strftime_now"});
}

Value call_function(std::string_view name, const Arguments& arguments, Heap& heap) {
  const Values& plain = arguments.plain;
  if ((name == "namespace" || name == "dict") && plain.empty())
    return heap.list(*arguments.named.items, name == "dict" ? Kind::kDict : Kind::kNamespace);
  if (name == "range" && has(arguments, 0, 2)) return range(plain, heap);
  if (name == "strftime_now" && has(arguments, 0, 0)) return now(plain[0].as_string(), heap);
  if (name == "raise_exception" && has(arguments, 0, 0))
    fail_input("it refuses this chat: {}", to_valid_utf8(heap.text_of(plain[0]).substr(0, 300)));
  fail("milrun lacks the function '{}', for these arguments", name);
}

}  // namespace milrun::tasks::jinja
