#include "tasks/jinja/operators.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "tasks/jinja/strings.h"

namespace milrun::tasks::jinja {
namespace {

using Kind = Value::Kind;

bool holds(const Value& whole, const Value& part, Heap& heap) {
  if (whole.is_string()) {
    heap.charge(whole.characters.size());
    return position_of(whole.characters, part.as_string()) != std::string_view::npos;
  }
  if (whole.kind == Kind::kGenerator) fail("milrun does not search a generator");
  const Values items = heap.items_of(whole);
  return std::ranges::any_of(items, [&](const Value& item) { return heap.are_equal(item, part); });
}

bool are_in_order(std::string_view symbol, const Value& left, const Value& right, Heap& heap) {
  heap.charge(left.characters.size());
  const auto order =
      left.is_string() ? left.characters <=> right.as_string() : left.as_integer() <=> right.as_integer();
  return std::is_eq(order) ? symbol.ends_with('=') : std::is_lt(order) == symbol.starts_with('<');
}

std::int64_t calculate(std::string_view symbol, std::int64_t left, std::int64_t right) {
  constexpr std::int64_t kLimit = INT32_MAX;
  if (std::max(std::abs(left), std::abs(right)) > kLimit) fail("milrun does not reckon with numbers over {}", kLimit);
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol != "//" && symbol != "%") fail("milrun lacks the operator '{}'", symbol);
  if (right == 0) fail("it divides by zero");
  const std::int64_t remainder = (left % right + right) % right;
  return symbol == "%" ? remainder : (left - remainder) / right;
}

Value repeated(std::string_view text, std::int64_t count, Heap& heap) {
  if (text.empty() || count <= 0) return Value::view("");
  // The copies are charged before they are made, so that too many are refused at once.
  heap.charge(std::min<std::uint64_t>(count, UINT32_MAX) * text.size());
  std::string copies;
  for (; count > 0; --count) heap.append(copies, text);
  return heap.string(std::move(copies));
}

/// Whether Jinja would find a Python method of that name, where milrun finds no such key.
bool is_method(const Value& owner, std::string_view name) {
  constexpr std::string_view kOfDicts[] = {"items", "keys", "values", "get", "copy"};
  constexpr std::string_view kOfOthers[] = {"count", "index", "format", "title", "strip", "split", "startswith"};
  if (owner.kind == Kind::kDict) return std::ranges::count(kOfDicts, name) > 0;
  return (owner.is_string() || owner.kind == Kind::kList) && std::ranges::count(kOfOthers, name) > 0;
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right, Heap& heap) {
  if (symbol == "==" || symbol == "!=") return Value::boolean(heap.are_equal(left, right) == (symbol == "=="));
  if (symbol == "in") return Value::boolean(holds(right, left, heap));
  if (symbol[0] == '<' || symbol[0] == '>') return Value::boolean(are_in_order(symbol, left, right, heap));
  if (symbol == "~" || (symbol == "+" && left.is_string() && right.is_string())) return joined({left, right}, "", heap);
  if (left.is_number() && right.is_number()) return Value::integer(calculate(symbol, left.number, right.number));
  if (symbol == "+" && left.kind == Kind::kList && right.kind == Kind::kList) {
    Values items = *left.items;
    items.insert(items.end(), right.items->begin(), right.items->end());
    return heap.list(std::move(items));
  }
  if (symbol != "*" || !left.is_string() || !right.is_number())
    fail("milrun does not apply '{}' to {} and {}", symbol, left.description(), right.description());
  return repeated(left.characters, right.number, heap);
}

Value item_of(const Value& owner, const Value& key, Heap& heap) {
  if (!owner.is_defined()) fail("it looks for '{:.40}' in an undefined value", heap.text_of(key));
  if (owner.kind == Kind::kDict || owner.kind == Kind::kNamespace) {
    if (const Value* value = heap.find(owner, key)) return *value;
  }
  if (is_method(owner, key.characters)) fail("milrun does not take the method '{}' for a value", key.characters);
  if (!key.is_number() || (!owner.is_string() && owner.kind != Kind::kList)) return {};
  const Values characters = owner.is_string() ? heap.items_of(owner) : Values();
  const Values& items = owner.is_string() ? characters : *owner.items;
  const std::int64_t index = key.number < 0 ? key.number + std::ssize(items) : key.number;
  return index >= 0 && index < std::ssize(items) ? items[index] : Value();
}

Value slice_of(const Value& owner, const Value& start, const Value& stop, const Value& step, Heap& heap) {
  if (!owner.is_string() && owner.kind != Kind::kList) fail("{} cannot be sliced", owner.description());
  const Values items = heap.items_of(owner);
  const std::int64_t size = std::ssize(items);
  const std::int64_t stride = step.kind == Kind::kNone ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) fail("a slice has the step 0");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const auto place = [&](const Value& bound, bool is_start) {
    if (bound.kind == Kind::kNone) return is_start == (stride > 0) ? low : low + size;
    return std::clamp(bound.as_integer() + (bound.number < 0 ? size : 0), low, low + size);
  };
  Values chosen;
  for (std::int64_t i = place(start, true), end = place(stop, false); stride > 0 ? i < end : i > end; i += stride)
    chosen.push_back(items[i]);
  return owner.is_string() ? joined(chosen, "", heap) : heap.list(std::move(chosen));
}

Value joined(const Values& items, std::string_view gap, Heap& heap) {
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) heap.append(text, gap);
    heap.append(text, heap.text_of(item));
  }
  return heap.string(std::move(text));
}

}  // namespace milrun::tasks::jinja
