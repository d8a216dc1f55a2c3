// What an op sees of its operands.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "core/constant.h"
#include "core/state_buffer.h"
#include "ir/program.h"
#include "kernels/conv.h"
#include "ops/param.h"

namespace milrun::ops {

struct OpDef;
class TensorList;

struct Operand : TensorRef {
  const Constant* constant = nullptr;
  StateBuffer* state = nullptr;            ///< Set, in place of `data`, for a state.
  std::shared_ptr<const TensorList> list;  ///< Set, in place of `data`, for a list.
  /// It is declared fp32, and is known to hold only fp16 values.
  bool is_widened = false;

  /// False for a value that has a shape but is yet to be computed, as at load and during a call's prologue.
  bool has_elements() const {
    return data != nullptr || count() == 0 || (constant != nullptr && constant->is_loaded());
  }
};

/// An op's operands, sorted by its definition's parameters. An operand's position among them is its slot.
struct Binding {
  const OpDef* def = nullptr;
  int opset = 0;
  std::vector<ir::ValueId> operands;
  std::vector<std::int32_t> starts;  ///< Parameter i has the slots from starts[i] up to starts[i + 1].

  std::span<const ir::ValueId> operands_of(size_t param) const {
    return {operands.data() + starts[param], operands.data() + starts[param + 1]};
  }
  const Param& param_at(size_t slot) const;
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

/// The kernel that an op has chosen for some shapes, if it has a choice.
using Method = std::variant<std::monostate, kernels::MatmulMethod, kernels::ConvMethod>;

/// Empty if there was no choice.
std::string to_string(const Method& method);

class Call {
 public:
  /// `table` holds the function's values by id.
  Call(const Binding& binding, const Operand* table, const kernels::Context& context, Method method = {})
      : binding_(binding), table_(table), context_(context), method_(method) {}

  const Binding& binding() const { return binding_; }
  const kernels::Context& context() const { return context_; }
  /// For `run`: what `choose_method` gave. If there is none, as when a constant is folded, the kernel chooses.
  template <class Chosen>
  std::optional<Chosen> method() const {
    const Chosen* chosen = std::get_if<Chosen>(&method_);
    return chosen != nullptr ? std::optional(*chosen) : std::nullopt;
  }
  /// The function's opset: 15 to 19.
  int opset() const { return binding_.opset; }

  /// False also for a parameter that the op lacks, so that ops can share code.
  bool has(ParamName param) const { return !ids(param).empty(); }
  /// In `infer` and `view`, read only its type and strides: the accessors below give elements.
  const Operand& tensor(ParamName param) const;
  /// Null if the operand was left out.
  const Operand* optional(ParamName param) const { return has(param) ? &tensor(param) : nullptr; }
  Operands tensors(ParamName param) const { return {table_, ids(param)}; }
  const TensorType& type(ParamName param) const { return tensor(param); }
  const Shape& shape(ParamName param) const { return tensor(param).shape; }

  const Operand& operand(size_t slot) const { return table_[binding_.operands[slot]]; }
  /// The slot of a parameter's first operand.
  size_t slot(ParamName param) const { return ids(param).data() - binding_.operands.data(); }

  /// The elements of an integer or bool operand; none if it was left out.
  std::span<const int32_t> ints(ParamName param) const;
  /// The elements of a float operand; none if it was left out.
  std::span<const float> floats(ParamName param) const;
  /// The same, for one of a variadic parameter's operands.
  std::span<const int32_t> ints(const Operand& operand) const;

  // These take an operand of exactly one element, or else the parameter's default.
  int64_t integer(ParamName param) const;
  double number(ParamName param) const;
  /// False if there is no default either.
  bool flag(ParamName param) const;
  /// An axis of a tensor of that rank, counted from the front.
  int axis(ParamName param, int rank) const { return normalize_axis(integer(param), rank); }
  std::string_view text(ParamName param) const;
  /// The position of a string operand among `choices`, ignoring case; 0 if it was left out.
  int choice(ParamName param, std::initializer_list<std::string_view> choices) const;

  /// The stored form of a constant operand, or null if it was left out.
  ConstantPtr constant(ParamName param) const;
  /// The contents of a list operand, which count as elements that can differ from call to call.
  const TensorList& list(ParamName param) const;

  /// Whether every setting has its elements, so that the shape rule can run.
  bool can_infer() const;
  /// Whether an accessor has read elements that can differ from call to call.
  bool read_variable_elements() const { return read_variable_elements_; }

 private:
  std::span<const ir::ValueId> ids(ParamName param) const;
  std::optional<double> default_of(ParamName param) const;
  const void* elements(const Operand& operand) const;
  const Operand& scalar(ParamName param) const;

  const Binding& binding_;
  const Operand* table_;
  kernels::Context context_;
  Method method_;
  mutable bool read_variable_elements_ = false;
};

/// A call with its own copy of each operand and result, so that they can be changed one by one before the op sees them.
class CallCopy {
 public:
  /// It keeps its storage, so that using it again allocates nothing.
  void assign(const Call& call, Operands results);

  Operand& operand(size_t slot) { return table_[slot]; }
  Outputs results() { return {table_.data(), results_}; }
  Call call(const kernels::Context& context, Method method = {}) const {
    return {binding_, table_.data(), context, method};
  }

 private:
  Binding binding_;
  std::vector<ir::ValueId> results_;
  std::vector<Operand> table_;
};

}  // namespace milrun::ops
