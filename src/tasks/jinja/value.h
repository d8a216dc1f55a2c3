// The values of a running template, which behave as Python's do.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "core/memory.h"
#include "tasks/jinja/syntax.h"

namespace milrun::tasks::jinja {

/// It owns nothing: what it points to is in a Heap or a Tree.
struct Value {
  enum class Kind : std::uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kString,
    kList,
    kGenerator,  ///< A list that is always true, has no length, and can be read once.
    kDict,
    kNamespace,
    kMacro,
  };

  Kind kind = Kind::kUndefined;
  std::int64_t number = 0;
  std::string_view characters;          ///< Valid UTF-8.
  std::vector<Value>* items = nullptr;  ///< Of a dict or a namespace, keys and values in turn.
  const Node* macro = nullptr;

  static Value none() { return {Kind::kNone}; }
  static Value boolean(bool value) { return {Kind::kBool, value ? 1 : 0}; }
  static Value integer(std::int64_t value) { return {Kind::kInteger, value}; }
  static Value view(std::string_view text) { return {Kind::kString, 0, text}; }

  bool is_true() const;
  bool is_defined() const { return kind != Kind::kUndefined; }
  bool is_number() const { return kind == Kind::kBool || kind == Kind::kInteger; }
  bool is_string() const { return kind == Kind::kString; }
  /// As "a string".
  std::string_view description() const;

  /// These throw if it is of another kind.
  std::int64_t as_integer() const;
  std::string_view as_string() const;
};

using Values = std::vector<Value>;

/// Keeps all that a run makes until its end, and ends a run that takes too much time or memory.
class Heap {
 public:
  /// The unit is a byte that is made or read.
  void charge(std::uint64_t work);

  Value string(std::string text);
  Value list(Values items, Value::Kind kind = Value::Kind::kList);
  void append(std::string& text, std::string_view more);
  void append(Values& items, const Value& item);

  /// As it is printed.
  std::string_view text_of(const Value& value);
  /// As a loop gives them.
  Values items_of(const Value& value);
  bool are_equal(const Value& a, const Value& b, int depth = 0);

  /// Of a dict or a namespace; null if it has no such key.
  Value* find(const Value& owner, const Value& key);
  void set(const Value& owner, const Value& key, const Value& value);

 private:
  /// Also counts them towards the process's memory limit.
  void charge_made(std::size_t bytes);

  std::uint64_t work_ = 0;
  MemoryCharge memory_;
  std::deque<std::string> strings_;
  std::deque<Values> lists_;
};

}  // namespace milrun::tasks::jinja
