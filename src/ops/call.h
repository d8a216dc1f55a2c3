// What an op sees of its operands.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/constant.h"
#include "core/state_buffer.h"
#include "ir/program.h"
#include "kernels/context.h"

namespace milrun::ops {

/// A parameter's name, hashed at compile time so that looking it up costs a few integer comparisons.
struct Key {
  consteval Key(const char* name) : text(name) {  // NOLINT(google-explicit-constructor)
    for (const char c : text) hash = (hash ^ c) * 0x100000001B3U;
  }

  std::string_view text;
  std::uint64_t hash = 0xCBF29CE484222325U;
};

enum ParamFlag : std::uint16_t {
  kFloat = 1U << 0U,
  kInt = 1U << 1U,
  kBool = 1U << 2U,
  kString = 1U << 3U,
  kList = 1U << 4U,
  kState = 1U << 5U,
  kNumber = kFloat | kInt,
  kTensor = kNumber | kBool,

  kOptional = 1U << 6U,
  kVariadic = 1U << 7U,
  /// May arrive with any strides on its outer axes; the last axis is still dense. Other operands are wholly dense.
  kStrided = 1U << 8U,
  /// If it is a constant, the op reads it in its stored form (Operand::constant), and its `data` may be null.
  kStored = 1U << 9U,
  /// Only its type and shape matter, so it needs no elements and may have any strides.
  kShapeOnly = 1U << 10U,
};

struct Param {
  Key key;
  unsigned flags;
};

struct OpDef;
class TensorList;

struct Operand : TensorRef {
  const Constant* constant = nullptr;
  StateBuffer* state = nullptr;            ///< Set, in place of `data`, for a state.
  std::shared_ptr<const TensorList> list;  ///< Set, in place of `data`, for a list.
  /// It is declared fp32, and is known to hold only fp16 values.
  bool is_widened = false;
};

/// An op's operands, sorted by its definition's parameters.
struct Binding {
  const OpDef* def = nullptr;
  int opset = 0;
  std::vector<ir::ValueId> operands;
  std::vector<std::int32_t> starts;  ///< Parameter i has the operands from starts[i] up to starts[i + 1].

  std::span<const ir::ValueId> operands_of(size_t param) const {
    return {operands.data() + starts[param], operands.data() + starts[param + 1]};
  }
};

/// Some values of a running function.
template <class T>
class OperandSpan {
 public:
  OperandSpan(T* table, std::span<const ir::ValueId> ids) : table_(table), ids_(ids) {}

  size_t size() const { return ids_.size(); }
  T& operator[](size_t i) const { return table_[ids_[i]]; }

 private:
  T* table_;
  std::span<const ir::ValueId> ids_;
};

using Outputs = OperandSpan<Operand>;
using Operands = OperandSpan<const Operand>;

/// Thrown when a shape rule asks for elements that are not known before a call.
struct NotYetKnown {};

class Call {
 public:
  /// `table` holds the function's values by id.
  Call(const Binding& binding, const Operand* table, const kernels::Context& context)
      : binding_(binding), table_(table), context_(context) {}

  const kernels::Context& context() const { return context_; }
  /// The function's opset: 15 to 19.
  int opset() const { return binding_.opset; }

  bool has(Key key) const { return !ids(key).empty(); }
  /// In `infer` and `view`, read only its type and strides: the accessors below give elements.
  const Operand& tensor(Key key) const;
  /// Null if the operand was left out.
  const Operand* optional(Key key) const { return has(key) ? &tensor(key) : nullptr; }
  Operands tensors(Key key) const { return {table_, ids(key)}; }
  const TensorType& type(Key key) const { return tensor(key); }
  const Shape& shape(Key key) const { return tensor(key).shape; }

  /// The elements of an integer or bool operand; none if it was left out.
  std::span<const int32_t> ints(Key key) const;
  /// The elements of a float operand; none if it was left out.
  std::span<const float> floats(Key key) const;
  /// The same, for one of a variadic parameter's operands.
  std::span<const int32_t> ints(const Operand& operand) const;

  // These take an operand of exactly one element.
  int64_t integer(Key key) const;
  int64_t integer(Key key, int64_t fallback) const { return has(key) ? integer(key) : fallback; }
  double number(Key key) const;
  double number(Key key, double fallback) const { return has(key) ? number(key) : fallback; }
  bool flag(Key key, bool fallback = false) const { return has(key) ? integer(key) != 0 : fallback; }
  std::string_view text(Key key) const;
  /// The position of a string operand among `choices`, ignoring case; 0 if it was left out.
  int choice(Key key, std::initializer_list<std::string_view> choices) const;
  /// An axis of a tensor of that rank, counted from the front.
  int axis(Key key, int rank, int fallback) const { return normalize_axis(integer(key, fallback), rank); }

  /// The stored form of a constant operand, or null if it was left out.
  ConstantPtr constant(Key key) const;
  /// The contents of a list operand, which count as elements that can differ from call to call.
  const TensorList& list(Key key) const;

  /// Whether an accessor has read elements that can differ from call to call.
  bool read_variable_elements() const { return read_variable_elements_; }

 private:
  std::span<const ir::ValueId> ids(Key key) const;
  const void* elements(const Operand& operand) const;
  const Operand& scalar(Key key) const;

  const Binding& binding_;
  const Operand* table_;
  kernels::Context context_;
  mutable bool read_variable_elements_ = false;
};

}  // namespace milrun::ops
