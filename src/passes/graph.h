// The editable graph that most passes work on: one block, with the producer and the readers of each value.
#pragma once

#include <initializer_list>
#include <list>
#include <memory>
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

/// The use list of one value: the places that read it. Adding or dropping a read takes constant time.
class Readers {
 public:
  /// `slot` is where `op` names the value.
  void add(const Op* op, ValueId* slot);
  void drop(ValueId* slot);

  std::span<const Op* const> ops() const { return ops_; }
  /// In the order of `ops`.
  std::span<ValueId* const> slots() const { return slots_; }

 private:
  std::vector<const Op*> ops_;
  std::vector<ValueId*> slots_;
  /// An index of `slots_`, which is built only once they are too many for a linear search.
  std::unique_ptr<std::unordered_map<const ValueId*, size_t>> positions_;
};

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
  std::span<const Op* const> readers(ValueId id) const { return links_[id].readers.ops(); }
  /// Whether no op after `first` and before `last` may change the state.
  bool is_unchanged_between(ValueId state, const Op& first, const Op& last) const;

  // These give nothing unless the value is a constant of the right sort.
  /// A number or bool of one element, of any rank.
  std::optional<double> scalar(ValueId id) const;
  std::optional<std::vector<int32_t>> ints(ValueId id) const;
  std::optional<std::string_view> text(ValueId id) const;
  /// A scalar operand, or its default from the op's definition if it is left out.
  std::optional<double> scalar(const Op& op, std::string_view name) const;

  ValueId add_constant(ConstantPtr constant);
  /// Adds an op before `anchor`, and returns its one result. Operands that are kNoValue are left out.
  ValueId add_op(const Op& anchor, std::string kind, std::vector<ir::Arg> args, ir::Type type);
  /// Makes `op` another op with the same results. Operands that are kNoValue are left out.
  void replace(const Op& op, std::string kind, std::vector<ir::Arg> args);
  /// Changes one operand, or leaves it out if `value` is kNoValue.
  void set_arg(const Op& op, std::string_view name, ValueId value);
  /// Changes a float value's declared type. All floats are held as fp32, so this only sets how accurate its op must be.
  void set_float_type(ValueId id, DType dtype) { function_.values[id].type.dtype = dtype; }
  /// Makes every reader of `from` read `to`, which must be defined before them.
  void forward(ValueId from, ValueId to);
  /// Replaces a value by a constant. The declared type stays, though the constant may be stored in a wider one.
  void fold(ValueId id, ConstantPtr constant);

  /// Bounds the time and memory of a load: how many elements of constants the passes may still read and make, over all
  /// the blocks of the function.
  struct Budget {
    int64_t to_read = int64_t{64} << 20;    ///< By folding, where many ops could each read one large operand.
    int64_t to_make = int64_t{4} << 20;     ///< By folding: 16 MB.
    int64_t to_rewrite = int64_t{4} << 20;  ///< As new scales and shifts of norms: another 16 MB.
  };
  Budget& budget() { return budget_; }

 private:
  struct Links {
    Op* producer = nullptr;
    Readers readers;
  };

  struct Place {
    std::list<Op>::iterator position;
    /// Tells which of two ops comes first. The block's own ops are numbered 1, 3, 5, ..., and an added op takes the
    /// even number below its anchor's, so nothing ever has to be renumbered.
    size_t order = 0;
    bool has_side_effects = false;
    size_t output_in_use = 0;  ///< The result that last had a reader, where `is_needed` starts its search.
  };

  Graph(ir::Function& function, std::string_view source) : function_(function), source_(source) {}

  void edit_block(ir::Block& block, FunctionRef<void(Graph&)> edit);
  void open(ir::Block& block);
  void close();
  void link(std::list<Op>::iterator position, size_t order);
  void visit_live(const Op& op, FunctionRef<void(const Op&)> visit) const;
  bool is_needed(const Op& op);
  void remove_unneeded(std::vector<ValueId> candidates);

  ir::Function& function_;
  std::string_view source_;
  ir::Block* block_ = nullptr;
  std::list<Op> ops_;  ///< A removed op stays here, with an empty kind.
  std::unordered_map<const Op*, Place> places_;
  /// For each state, the `order` of each op that writes it. Loops and branches that write any state are under kNoValue.
  std::unordered_map<ValueId, std::vector<size_t>> writes_;
  std::vector<Links> links_;
  Budget budget_;
};

}  // namespace milrun::passes
