// A read-only view of a function as its author wrote it, for analyses that report to a user.
//
// It looks through what only renames a value: the variables and results of loops and branches, and the ops that milrun
// has added. So the producer of a value and its readers are always ops of the model file, in whichever block they are.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace milrun::passes {

/// Whether the op's results hold only copies of its operands' elements, perhaps cast to another type.
bool moves_or_casts(const ir::Op& op);

class Dataflow {
 public:
  /// `function` is verified and not optimised, and must outlive this.
  explicit Dataflow(const ir::Function& function);

  const ir::Function& function() const { return function_; }
  const ir::Value& value(ir::ValueId id) const { return function_.values[id]; }
  bool is_fp16(ir::ValueId id) const { return function_.type(id).dtype == DType::kFp16; }

  /// The ops in the program's order, those in nested blocks too. Loops, branches and added ops are left out.
  const std::vector<const ir::Op*>& ops() const { return ops_; }
  /// Null unless one of `ops` makes the value.
  const ir::Op* producer(ir::ValueId id) const { return id == ir::kNoValue ? nullptr : facts_[id].producer; }
  /// The number of the value's producer in `ops`, from 1; or 0 if it has none.
  int position(ir::ValueId id) const { return facts_[id].position; }
  std::span<const ir::Op* const> readers(ir::ValueId id) const { return facts_[id].readers; }
  /// Whether the value is made inside a loop or a branch.
  bool is_nested(ir::ValueId id) const { return facts_[id].is_nested; }

  /// The inputs, states, constants and results of `ops` that a value may stand for. For most, that is the value itself.
  std::vector<ir::ValueId> sources(ir::ValueId id) const;
  /// The sources of all of an op's operands.
  std::span<const ir::ValueId> operands(const ir::Op& op) const { return operands_.at(&op); }
  /// The first source of one operand, or kNoValue.
  ir::ValueId operand(const ir::Op& op, std::string_view param) const;
  /// The same for the operand that has one of these ops::ParamFlag roles.
  ir::ValueId operand_with_role(const ir::Op& op, unsigned roles) const;
  /// The same for the op's first parameter.
  ir::ValueId first_operand(const ir::Op& op) const;
  /// The value of a constant of one element.
  std::optional<double> scalar(ir::ValueId id) const;

  /// Whether the value only ever ends up in an exponential, as masks and attention scores do. -inf and -65504 then both
  /// give zero, so an overflow towards -inf does no harm.
  bool is_exponent(ir::ValueId id) const { return facts_[id].is_exponent; }

 private:
  struct Facts {
    const ir::Op* producer = nullptr;
    std::vector<const ir::Op*> readers;
    std::vector<ir::ValueId> stands_for;  ///< Empty unless the value only renames others.
    int position = 0;
    bool is_nested = false;
    bool is_output = false;
    bool is_exponent = false;
  };

  void add_block(const ir::Block& block, bool is_nested);
  bool reads_as_exponent(const ir::Op& reader, ir::ValueId id) const;

  const ir::Function& function_;
  std::vector<const ir::Op*> ops_;
  std::vector<Facts> facts_;
  std::unordered_map<const ir::Op*, std::vector<ir::ValueId>> operands_;
};

}  // namespace milrun::passes
