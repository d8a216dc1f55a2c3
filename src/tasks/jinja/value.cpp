#include "tasks/jinja/value.h"

#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::jinja {

using Kind = Value::Kind;

bool Value::is_true() const {
  if (kind == Kind::kList || kind == Kind::kDict) return !items->empty();
  return number != 0 || !characters.empty() || items != nullptr || macro != nullptr;
}

std::string_view Value::description() const {
  constexpr std::string_view kNames[] = {"an undefined value", "none",   "a boolean",   "an integer",
                                         "a string",           "a list", "a generator", "a dict",
                                         "a namespace",        "a macro"};
  return kNames[static_cast<int>(kind)];
}

std::int64_t Value::as_integer() const {
  if (!is_number()) fail("expected an integer, but found {}", description());
  return number;
}

std::string_view Value::as_string() const {
  if (!is_string()) fail("expected a string, but found {}", description());
  return characters;
}

void Heap::charge(std::uint64_t work) {
  constexpr std::uint64_t kLimit = 256 << 20;
  if (work > kLimit - work_) fail("it reads and makes more than the limit of {} MB", kLimit >> 20);
  work_ += work;
}

void Heap::charge_made(std::size_t bytes) {
  charge(bytes);
  memory_.add(bytes);
}

Value Heap::string(std::string text) {
  charge_made(sizeof(std::string) + text.size());
  return Value::view(strings_.emplace_back(std::move(text)));
}

Value Heap::list(Values items, Kind kind) {
  charge_made((items.size() + 1) * sizeof(Value));
  return {.kind = kind, .items = &lists_.emplace_back(std::move(items))};
}

void Heap::append(std::string& text, std::string_view more) {
  charge_made(more.size());
  text += more;
}

void Heap::append(Values& items, const Value& item) {
  charge_made(sizeof item);
  items.push_back(item);
}

std::string_view Heap::text_of(const Value& value) {
  if (value.kind == Kind::kNone) return "None";
  if (value.kind == Kind::kBool) return value.is_true() ? "True" : "False";
  if (value.kind == Kind::kInteger) return string(std::to_string(value.number)).characters;
  if (value.is_defined() && !value.is_string()) fail("milrun does not print {}", value.description());
  return value.characters;
}

Values Heap::items_of(const Value& value) {
  Values items;
  if (value.is_string()) {
    for (size_t begin = 0, end = 0; begin < value.characters.size(); begin = end) {
      next_character(value.characters, end);
      append(items, Value::view(value.characters.substr(begin, end - begin)));
    }
  } else if (value.kind == Kind::kList || value.kind == Kind::kGenerator || value.kind == Kind::kDict) {
    const size_t stride = value.kind == Kind::kDict ? 2 : 1;
    for (size_t i = 0; i < value.items->size(); i += stride) append(items, (*value.items)[i]);
    if (value.kind == Kind::kGenerator) value.items->clear();
  } else if (value.is_defined()) {
    fail("{} has no items", value.description());
  }
  return items;
}

bool Heap::are_equal(const Value& a, const Value& b, int depth) {
  if (depth > kMaxDepth) fail("a value is nested more than {} deep", kMaxDepth);
  charge(8 + (a.characters.size() == b.characters.size() ? a.characters.size() : 0));
  if (a.is_number() && b.is_number()) return a.number == b.number;
  if (a.kind != b.kind) return false;
  if (a.kind != Kind::kList && a.kind != Kind::kDict)
    return a.characters == b.characters && a.items == b.items && a.macro == b.macro;
  if (a.items->size() != b.items->size()) return false;
  for (size_t i = 0; i < a.items->size(); ++i) {
    const Value* other = a.kind == Kind::kDict ? find(b, (*a.items)[i++]) : &(*b.items)[i];
    if (other == nullptr || !are_equal((*a.items)[i], *other, depth + 1)) return false;
  }
  return true;
}

Value* Heap::find(const Value& owner, const Value& key) {
  if (key.items != nullptr) fail("{} cannot be a key", key.description());
  for (size_t i = 0; i < owner.items->size(); i += 2) {
    if (are_equal((*owner.items)[i], key)) return &(*owner.items)[i + 1];
  }
  return nullptr;
}

void Heap::set(const Value& owner, const Value& key, const Value& value) {
  if (Value* place = find(owner, key)) {
    *place = value;
  } else {
    append(*owner.items, key);
    append(*owner.items, value);
  }
}

}  // namespace milrun::tasks::jinja
