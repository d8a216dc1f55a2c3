// For each op, what a part of its result needs of its operands. An op without a rule needs all of them.
#pragma once

#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "runtime/padding/cut.h"
#include "runtime/plan.h"

namespace milrun::runtime {

class Finiteness;
class KeyBounds;
class MaskReader;

/// Where the first value of that operand is among the step's.
size_t slot_of(const Step& step, ops::Key key);

/// What a rule sees of a step, and how it answers. Every shape is known, and the elements of constants, inputs and
/// early values; `data` is null for the rest.
struct Cutting {
  const Step& step;
  int position;
  const ops::Call& call;
  const ops::Operand* table;
  /// By value: what the steps after this one, and the caller, read. For a state, that is of its contents at this point.
  std::vector<Part>& parts;
  MaskReader& masks;
  Finiteness& finiteness;
  /// Null if only an infinite mask may remove a key.
  KeyBounds* bounds;
  Cut& cut;

  const ops::Operand& result() const { return table[step.op->outputs[0]]; }
  const Part& wanted() const { return parts[step.op->outputs[0]]; }
  ir::ValueId id(const ops::Operand& operand) const { return static_cast<ir::ValueId>(&operand - table); }
  size_t slot(ops::Key key) const { return slot_of(step, key); }

  /// Has the op run on parts of its operands, to give this part of its result.
  void compute(const Part& part) const;
  Need& need(size_t slot, const Part& given, const Part& real) const {
    return cut.needs.emplace_back(Need{slot, given, real});
  }
  Need& need(ops::Key key, const Part& given, const Part& real) const { return need(slot(key), given, real); }
  Need& need(ops::Key key, const Part& given) const { return need(key, given, given); }
};

/// A rule that says nothing of an operand needs all of it, unless it is a state.
using Rule = void (*)(const Cutting&);

/// Null if the op has none.
Rule rule_of(const ops::OpDef& def);

/// Visits the places among a step's operands of those whose elements it reads.
void for_each_element_read(const Step& step, FunctionRef<void(size_t)> visit);

/// A result of a view op, as strides into a dense first operand that starts at address zero; none if it is no view.
std::optional<TensorRef> view_of_dense(const Step& step, const ops::Operand* table, size_t result);

// The rules that have files of their own.
void cut_elementwise(const Cutting& c);
void cut_attention(const Cutting& c);
void cut_linear(const Cutting& c);
void cut_matmul(const Cutting& c);
void cut_conv(const Cutting& c);
void cut_read_state(const Cutting& c);
void cut_write_state(const Cutting& c);
void cut_write_state_slice(const Cutting& c);
void cut_scale_state_rows(const Cutting& c);
void cut_add_to_state_slots(const Cutting& c);

}  // namespace milrun::runtime
