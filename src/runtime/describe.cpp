#include "runtime/describe.h"

#include <bit>
#include <set>
#include <unordered_set>

#include "importers/model_file.h"
#include "milrun/model.h"
#include "ops/registry.h"

namespace milrun {
namespace runtime {
namespace {

/// The name of the form that a `constexpr_*` op decodes; empty for any other op.
std::string storage_form(const ir::Op& op, const ir::Function& function) {
  if (!op.kind.starts_with("constexpr_")) return {};
  std::string prefix = op.kind.find("sparse") != std::string::npos ? "sparse " : "";
  if (const ir::ValueId table = op.arg("lut"); table != ir::kNoValue && function.type(table).shape.rank() > 0) {
    const Shape& shape = function.type(table).shape;
    const auto entries = static_cast<std::uint64_t>(shape[std::max(shape.rank() - 2, 0)]);
    return fmt::format("{}{}-bit palette", prefix, std::countr_zero(entries));
  }
  for (const char* param : {"quantized_data", "data", "nonzero_data", "source_val"}) {
    if (op.arg(param) == ir::kNoValue) continue;
    return fmt::format("{}{}{}", prefix, to_string(function.type(op.arg(param)).dtype),
                       op.arg("scale") != ir::kNoValue ? " affine" : "");
  }
  return op.kind;
}

/// Scalars and inline integers are the parameters of ops.
bool is_weight(const Constant* constant, bool is_compressed) {
  const Dense* dense = constant != nullptr ? constant->as<Dense>() : nullptr;
  if (dense == nullptr) return false;
  if (dense->blob) return true;
  return constant->shape.rank() > 0 && (is_float(constant->dtype) || (is_compressed && bits_of(constant->dtype) <= 8));
}

FunctionInfo describe(const ir::Function& function) {
  FunctionInfo info = function.info;
  std::set<std::string> missing;
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    ++info.op_counts[op.kind];
    const ops::OpDef* def = ops::find_op(op.kind);
    if (def == nullptr || (def->since == ops::kInternalOp && op.line != 0)) missing.insert(op.kind);
  });
  info.missing_ops.assign(missing.begin(), missing.end());
  return info;
}

}  // namespace

ModelInfo describe(const ir::Program& program) {
  ModelInfo info;
  info.metadata = program.metadata;
  std::unordered_set<const Constant*> counted;
  const auto count = [&](const Constant* constant, const std::string& form) {
    if (!is_weight(constant, !form.empty()) || !counted.insert(constant).second) return;
    int64_t& bytes = info.weight_bytes[form.empty() ? std::string(to_string(constant->dtype)) : form];
    bytes = checked_add(bytes, constant->stored_size());
  };
  for (const ir::Function& function : program.functions) {
    info.functions.push_back(describe(function));
    ir::for_each_op(function.body, [&](const ir::Op& op) {
      const std::string form = storage_form(op, function);
      for (const ir::Arg& arg : op.args) {
        for (const ir::ValueId id : arg.values) count(function.constant(id), form);
      }
    });
    for (const ir::ValueId id : function.body.results) count(function.constant(id), "");
  }
  return info;
}

size_t choose_function(const ModelInfo& info, const std::string& name, std::string_view model) {
  if (name.empty()) return 0;
  std::vector<std::string> names;
  for (const FunctionInfo& function : info.functions) {
    if (function.name == name) return names.size();
    names.push_back(function.name);
  }
  fail_input("{}: there is no function '{}'; the functions are {}", model, name, quoted_list(names));
}

}  // namespace runtime

ModelInfo inspect(const std::filesystem::path& path) { return runtime::describe(importers::read_model(path).program); }

}  // namespace milrun
