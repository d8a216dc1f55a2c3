// What passes work on: one block, with each value's producer and readers at hand.
#pragma once

#include <initializer_list>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace milrun::passes {

using ir::kNoValue;
using ir::Op;
using ir::ValueId;

/// Every edit keeps the producers and readers right, and removes the ops that it leaves without a reader. So a pass
/// only has to replace the last op of a pattern. Pointers to ops stay valid until the pass ends.
class Graph {
 public:
  /// Calls `edit` on each block of the function, nested ones first.
  static void edit_blocks(ir::Function& function, std::string_view source, FunctionRef<void(Graph&)> edit);

  /// Visits the ops in order: not those removed meanwhile, nor those added before the current one. An error that
  /// `visit` throws gets the op's place.
  void for_each_op(FunctionRef<void(const Op&)> visit);
  void for_each_op(std::string_view kind, FunctionRef<void(const Op&)> visit);
  /// The same from the last op to the first, which finds the longest pattern first.
  void for_each_op_backwards(FunctionRef<void(const Op&)> visit);

  const ir::Function& function() const { return function_; }
  /// The declared type. Two unknown dimensions need not be equal. Adding a value invalidates the reference.
  const ir::Type& type(ValueId id) const { return function_.type(id); }
  const Constant* constant(ValueId id) const { return function_.constant(id); }

  /// Null for kNoValue, a constant, a parameter or a value from an enclosing block.
  const Op* producer(ValueId id) const;
  /// Null too if the producer is of another kind.
  const Op* producer(ValueId id, std::string_view kind) const;
  /// Null too unless the value is read exactly once, so that fusing its producer into the reader saves the work.
  const Op* sole_producer(ValueId id, std::string_view kind) const;
  /// One entry per read. A null entry stands for being a result of the block.
  std::span<const Op* const> readers(ValueId id) const { return links_[id].readers; }
  /// The op that reads the value, if it is read exactly once.
  const Op* sole_reader(ValueId id) const { return readers(id).size() == 1 ? readers(id).front() : nullptr; }
  /// The ops after `first` and before `last`.
  std::vector<const Op*> ops_between(const Op& first, const Op& last) const;

  // These give nothing unless the value is a constant of the right sort.
  /// A number or bool of one element, of any rank.
  std::optional<double> scalar(ValueId id) const;
  std::optional<std::vector<int32_t>> ints(ValueId id) const;
  std::optional<std::string_view> text(ValueId id) const;
  /// An optional scalar operand: `fallback` if it is left out, nothing if it is not constant.
  std::optional<double> scalar(const Op& op, std::string_view name, double fallback) const;

  ValueId add_constant(ConstantPtr constant);
  /// Adds an op before `anchor`, and returns its one result. Operands that are kNoValue are left out.
  ValueId add_op(const Op& anchor, std::string kind, std::vector<ir::Arg> args, ir::Type type);
  /// Makes `op` another op with the same results. Operands that are kNoValue are left out.
  void replace(const Op& op, std::string kind, std::vector<ir::Arg> args);
  /// Changes one operand, or leaves it out if `value` is kNoValue.
  void set_arg(const Op& op, std::string_view name, ValueId value);
  /// Makes every reader of `from` read `to`, which must be defined before them.
  void forward(ValueId from, ValueId to);
  /// Makes every reader of `id` read `words`, a constant that may be stored wider, as a value of the same declared
  /// type.
  void fold(ValueId id, ConstantPtr words);
  /// Removes an op whose results have no readers, even if it writes state.
  void remove(const Op& op);

 private:
  struct Links {
    Op* producer = nullptr;
    std::vector<const Op*> readers;
  };

  Graph(ir::Function& function, std::string_view source) : function_(function), source_(source) {}

  void edit_block(ir::Block& block, FunctionRef<void(Graph&)> edit);
  void open(ir::Block& block);
  void close();
  void link(Op& op);
  void visit_live(const Op& op, FunctionRef<void(const Op&)> visit) const;
  /// Drops one read of each value by `reader`, and then the ops that nothing needs any more.
  void unlink(const Op& reader, const std::vector<ValueId>& reads);
  void drop_reader(ValueId id, const Op& reader);
  void remove_unneeded(std::vector<ValueId> candidates);

  ir::Function& function_;
  std::string_view source_;
  ir::Block* block_ = nullptr;
  std::list<Op> ops_;  ///< A removed op stays here, with an empty kind.
  std::unordered_map<const Op*, std::list<Op>::iterator> positions_;
  std::vector<Links> links_;
};

/// Whether an op writes state, itself or in its blocks.
bool has_side_effects(const Op& op);

}  // namespace milrun::passes
