#include "passes/verify.h"

#include <algorithm>
#include <set>

#include "ops/evaluate.h"
#include "ops/registry.h"

namespace milrun::passes {
namespace {

class Verifier {
 public:
  Verifier(const ir::Function& function, std::string_view source) : function_(function), source_(source) {}

  void check(const ir::Block& block) const {
    for (const ir::Op& op : block.ops) {
      for (const ir::Block& nested : op.blocks) check(nested);
      try {
        check(op);
      } catch (const Error& error) {
        rethrow_at(ir::place_of(op, function_, source_), error);
      }
    }
  }

 private:
  void check(const ir::Op& op) const {
    const ops::Binding binding = ops::bind(op, function_);
    if (op.blocks.empty() && op.outputs.empty() != binding.def->has(ops::kWritesState))
      fail("it cannot have {} results", op.outputs.size());
    if (op.kind == "cond") {
      check_cond(op);
    } else if (op.kind == "while_loop") {
      check_loop(op);
    } else if (!op.blocks.empty()) {
      fail("this op takes no blocks");
    } else {
      check_result_kinds(op, binding);
      check_types(op, binding);
    }
  }

  void check_result_kinds(const ir::Op& op, const ops::Binding& binding) const {
    // An op that only moves its operand, and is given a list, gives a list.
    const bool gives_list =
        binding.def->has(ops::kMakesList) ||
        (binding.def->view != nullptr && function_.type(binding.operands[0]).kind == ir::ValueKind::kList);
    for (const ir::ValueId id : op.outputs) {
      const ir::Type& declared = function_.type(id);
      if (declared.kind != (gives_list ? ir::ValueKind::kList : ir::ValueKind::kTensor)) {
        fail("its result cannot be {}", to_string(declared));
      }
    }
  }

  void check_types(const ir::Op& op, const ops::Binding& binding) const {
    const bool is_static = std::ranges::all_of(binding.operands, [&](ir::ValueId id) {
      return function_.type(id).is_static() && function_.type(id).kind != ir::ValueKind::kList;
    });
    std::optional<ops::Types> types;
    try {
      // With 1 in place of each unknown size, the number and sorts of the results can still be checked.
      types = ops::infer_declared(binding, function_, 1);
    } catch (const Error&) {
      if (is_static) throw;
    }
    if (!types) return;
    ops::check_result_count(types->size(), op.outputs.size());
    for (size_t i = 0; i < types->size(); ++i) {
      ir::Value declared{function_.values[op.outputs[i]].name, function_.type(op.outputs[i])};
      declared.type.has_rank = declared.type.has_rank && is_static;
      if (declared.type.kind == ir::ValueKind::kTensor) ops::check_result((*types)[i], declared);
    }
  }

  void check_alike(std::span<const ir::ValueId> given, std::span<const ir::ValueId> wanted,
                   std::string_view what) const {
    if (given.size() != wanted.size()) fail("{} number {}; expected {}", what, given.size(), wanted.size());
    for (size_t i = 0; i < given.size(); ++i) {
      const ir::Type& a = function_.type(given[i]);
      const ir::Type& b = function_.type(wanted[i]);
      // The passes find the reads and writes of a state by its id, so it must have no alias.
      if (a.kind == ir::ValueKind::kState) fail("among {}, number {} is a state; use it by its own name", what, i + 1);
      if (a.kind != b.kind || !ops::is_same_sort(a.dtype, b.dtype))
        fail("among {}, number {} is {}; expected {}", what, i + 1, to_string(a), to_string(b));
    }
  }

  void check_cond(const ir::Op& op) const {
    if (op.blocks.size() != 2) fail("it has {} blocks; expected 2", op.blocks.size());
    for (const ir::Block& block : op.blocks) {
      check_alike(block.params, {}, "a branch's parameters");
      check_alike(block.results, op.outputs, "a branch's results");
    }
  }

  void check_loop(const ir::Op& op) const {
    if (op.blocks.size() != 2) fail("it has {} blocks; expected 2", op.blocks.size());
    const std::vector<ir::ValueId>& variables = op.find_arg("loop_vars")->values;
    check_alike(op.blocks[0].params, variables, "the condition's parameters");
    check_alike(op.blocks[1].params, variables, "the body's parameters");
    check_alike(op.blocks[1].results, variables, "the body's results");
    check_alike(op.outputs, variables, "the loop's results");
    const std::vector<ir::ValueId>& verdict = op.blocks[0].results;
    if (verdict.size() != 1 || function_.type(verdict[0]).dtype != DType::kBool ||
        function_.type(verdict[0]).kind != ir::ValueKind::kTensor) {
      fail("its condition must give one bool");
    }
  }

  const ir::Function& function_;
  std::string_view source_;
};

}  // namespace

void check_ops_exist(const ir::Function& function, std::string_view source) {
  std::set<std::string> missing;
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    if (ops::is_missing(op)) missing.insert(op.kind);
  });
  if (missing.empty()) return;
  fail("{}: milrun lacks {} that function '{}' uses: {}{}", source, missing.size() == 1 ? "an op" : "ops",
       function.info.name, quoted_list(std::vector(missing.begin(), missing.end())),
       missing.contains("custom_layer") ? ". A custom layer is Swift or Objective-C code in an app; convert the model "
                                          "again with that op written in MIL ops"
                                        : "");
}

void verify(const ir::Function& function, std::string_view source) {
  check_ops_exist(function, source);
  Verifier(function, source).check(function.body);
}

}  // namespace milrun::passes
