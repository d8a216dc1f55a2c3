#include "passes/verify.h"

#include <algorithm>
#include <set>

#include "ops/evaluate.h"
#include "ops/registry.h"

namespace milrun::passes {
namespace {

bool same_sort(DType a, DType b) { return a == b || (is_float(a) && is_float(b)) || (is_integer(a) && is_integer(b)); }

void check_count(size_t given, size_t declared) {
  if (given != declared) fail("it gives {} results, and the program declares {}", given, declared);
}

class Verifier {
 public:
  Verifier(ir::Function& function, std::string_view source)
      : function_(function), source_(source), table_(function.values.size()) {}

  void check(ir::Block& block) {
    for (ir::Op& op : block.ops) {
      for (ir::Block& nested : op.blocks) check(nested);
      try {
        check(op);
      } catch (const Error& error) {
        rethrow_at(ir::place_of(op, function_, source_), error);
      }
    }
    std::erase_if(block.ops, [](const ir::Op& op) { return ops::find_op(op.kind)->express != nullptr; });
  }

 private:
  void check(const ir::Op& op) {
    const ops::Binding binding = ops::bind(op, function_);
    if (op.blocks.empty() && op.outputs.empty() != (op.kind == "write_state"))
      fail("it cannot have {} results", op.outputs.size());
    if (op.kind == "cond") {
      check_cond(op);
    } else if (op.kind == "while_loop") {
      check_loop(op);
    } else if (!op.blocks.empty()) {
      fail("this op takes no blocks");
    } else if (binding.def->express != nullptr) {
      express(op);
    } else {
      check_result_kinds(op);
      check_types(op, binding);
    }
  }

  void express(const ir::Op& op) {
    const std::vector<ops::Evaluated> results = ops::evaluate(op, function_);
    check_count(results.size(), op.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      ir::Value& value = function_.values[op.outputs[i]];
      check_result(*results[i].constant, value);
      value.constant = results[i].constant;
      value.type.shape = value.constant->shape;
      value.type.has_rank = true;
    }
  }

  void check_result_kinds(const ir::Op& op) const {
    const bool gives_list = op.kind == "make_list" || op.kind == "list_write" || op.kind == "list_scatter" ||
                            (op.kind == "identity" && function_.type(op.arg("x")).kind == ir::ValueKind::kList);
    for (const ir::ValueId id : op.outputs) {
      const ir::Type& declared = function_.type(id);
      if (declared.kind != (gives_list ? ir::ValueKind::kList : ir::ValueKind::kTensor)) {
        fail("its result cannot be {}", to_string(declared));
      }
    }
  }

  void check_types(const ir::Op& op, const ops::Binding& binding) {
    bool is_static = true;
    for (const ir::ValueId id : binding.operands) {
      ir::Value value{{}, function_.type(id), function_.values[id].constant};
      is_static = is_static && value.type.is_static() && value.type.kind != ir::ValueKind::kList;
      // With a stand-in for each unknown size, the number and sorts of the results can still be checked.
      std::ranges::replace(value.type.shape, kUnknownDim, 1);
      table_[id] = ops::operand_of(value);
    }
    ops::Types types;
    try {
      types = binding.def->infer(ops::Call(binding, table_.data(), {}));
    } catch (const ops::NotYetKnown&) {
      return;
    } catch (const Error&) {
      if (is_static) throw;
      return;
    }
    check_count(types.size(), op.outputs.size());
    for (size_t i = 0; i < types.size(); ++i) {
      ir::Value declared{function_.values[op.outputs[i]].name, function_.type(op.outputs[i])};
      declared.type.has_rank = declared.type.has_rank && is_static;
      if (declared.type.kind == ir::ValueKind::kTensor) check_result(types[i], declared);
    }
  }

  void check_alike(std::span<const ir::ValueId> given, std::span<const ir::ValueId> wanted,
                   std::string_view what) const {
    if (given.size() != wanted.size()) fail("{} number {}; expected {}", what, given.size(), wanted.size());
    for (size_t i = 0; i < given.size(); ++i) {
      const ir::Type& a = function_.type(given[i]);
      const ir::Type& b = function_.type(wanted[i]);
      // The passes know a state by its one name.
      if (a.kind == ir::ValueKind::kState) fail("among {}, number {} is a state; use it by its own name", what, i + 1);
      if (a.kind != b.kind || !same_sort(a.dtype, b.dtype))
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

  ir::Function& function_;
  std::string_view source_;
  std::vector<ops::Operand> table_;
};

}  // namespace

void check_ops_exist(const ir::Function& function, std::string_view source) {
  std::set<std::string> missing;
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    const ops::OpDef* def = ops::find_op(op.kind);
    if (def == nullptr || (def->since == ops::kInternalOp && op.line != 0)) missing.insert(op.kind);
  });
  if (missing.empty()) return;
  fail("{}: milrun lacks {} that function '{}' uses: {}{}", source, missing.size() == 1 ? "an op" : "ops",
       function.info.name, quoted_list(std::vector(missing.begin(), missing.end())),
       missing.contains("custom_layer") ? ". A custom layer is Swift or Objective-C code in an app; convert the model "
                                          "again with that op written in MIL ops"
                                        : "");
}

void check_result(const TensorType& result, const ir::Value& declared) {
  if (same_sort(result.dtype, declared.type.dtype) &&
      (!declared.type.has_rank || fits(result.shape, declared.type.shape)))
    return;
  fail("it gives {}, and the program declares '{}' as {}", to_string(ir::Type{result}), declared.name,
       to_string(declared.type));
}

void verify(ir::Function& function, std::string_view source) {
  check_ops_exist(function, source);
  Verifier(function, source).check(function.body);
}

}  // namespace milrun::passes
