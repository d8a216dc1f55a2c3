// How values flow through a function, seen across the borders of its blocks.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace milrun::diagnose {

using ir::kNoValue;
using ir::ValueId;

/// Where a tensor is in its program.
struct Site {
  std::string op;  ///< The kind of op that makes it, or "input" or "const".
  std::string name;
  int line = 0;       ///< 0 if the program is not text.
  int position = 0;   ///< Among the ops other than constants, from 1. 0 for an input or a constant.
  std::string scope;  ///< The source's module, if that can be told.
};

/// Whether the op's results hold nothing but copies of its operands' elements.
bool only_moves(const ir::Op& op);

class Dataflow {
 public:
  explicit Dataflow(const ir::Function& function);

  const ir::Function& function() const { return function_; }
  const ir::Value& value(ValueId id) const { return function_.values[id]; }
  bool is_half(ValueId id) const { return function_.type(id).dtype == DType::kFp16; }

  /// In the program's order, those in blocks too, but neither loops and branches nor the ops that milrun adds.
  const std::vector<const ir::Op*>& ops() const { return ops_; }
  /// Null unless one of `ops` makes it.
  const ir::Op* producer(ValueId id) const { return id == kNoValue ? nullptr : facts_[id].producer; }
  std::span<const ir::Op* const> readers(ValueId id) const { return facts_[id].readers; }
  bool is_nested(ValueId id) const { return facts_[id].is_nested; }

  /// The inputs, states, constants and results of ops whose elements a value may hold: mostly just itself.
  std::vector<ValueId> sources(ValueId id) const;
  /// The sources of all of an op's operands.
  std::span<const ValueId> operands(const ir::Op& op) const { return operands_.at(&op); }
  /// The first source of one operand, or kNoValue.
  ValueId operand(const ir::Op& op, std::string_view param) const;
  /// The value of a constant of one element.
  std::optional<double> scalar(ValueId id) const;

  /// Whether it only serves as an exponent, as masks and attention scores do: -inf is then as good as -65504.
  bool is_exponent(ValueId id) const { return facts_[id].is_exponent; }

  Site site(ValueId id) const;

  /// For each value with an accuracy in dB, how far that is below the worst of its operands'.
  std::vector<double> falls(const std::vector<std::optional<double>>& snr_db) const;

 private:
  struct Facts {
    const ir::Op* producer = nullptr;
    std::vector<const ir::Op*> readers;
    std::vector<ValueId> stands_for;
    int position = 0;
    bool is_nested = false;
    bool is_output = false;
    bool is_exponent = false;
  };

  void add_block(const ir::Block& block, bool is_nested);
  bool reads_as_exponent(const ir::Op& reader, ValueId id) const;
  std::string module_of(const ir::Op& op) const;
  std::string scope_of(const ir::Op& op) const;

  const ir::Function& function_;
  std::vector<const ir::Op*> ops_;
  std::vector<Facts> facts_;
  std::unordered_map<const ir::Op*, std::vector<ValueId>> operands_;
};

}  // namespace milrun::diagnose
