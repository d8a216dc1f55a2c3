#include "runtime/describe.h"

#include <set>
#include <unordered_set>

#include "core/place.h"
#include "importers/model_file.h"
#include "milrun/model.h"
#include "ops/compressed.h"
#include "ops/registry.h"

namespace milrun {
namespace runtime {
namespace {

/// Scalars and inline integers are the parameters of ops.
bool is_weight(const Constant* constant, bool is_compressed) {
  const Dense* dense = constant != nullptr ? constant->as<Dense>() : nullptr;
  if (dense == nullptr) return false;
  if (dense->blob) return true;
  return constant->shape.rank() > 0 && (is_float(constant->dtype) || (is_compressed && bits_of(constant->dtype) <= 8));
}

std::map<std::string, std::string> last_ops_of(const ir::Function& function) {
  std::vector<const ir::Op*> computed_by(function.values.size());
  for (const ir::Op& op : function.body.ops) {
    const ir::ValueId x = op.arg("x");
    const bool passes_on = x != ir::kNoValue && ops::has_trait(op, ops::kMoves | ops::kCast);
    for (const ir::ValueId id : op.outputs) computed_by[id] = passes_on ? computed_by[x] : &op;
  }
  std::map<std::string, std::string> last_ops;
  for (const ir::ValueId id : function.body.results) {
    if (computed_by[id] != nullptr) last_ops[function.values[id].name] = computed_by[id]->kind;
  }
  return last_ops;
}

FunctionInfo describe(const ir::Function& function) {
  FunctionInfo info = function.info;
  info.last_ops = last_ops_of(function);
  std::set<std::string> missing;
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    ++info.op_counts[op.kind];
    if (ops::is_missing(op)) missing.insert(op.kind);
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
      const std::string form = ops::storage_form(op, function);
      for (const ir::Arg& arg : op.args) {
        for (const ir::ValueId id : arg.values) count(function.constant(id), form);
      }
    });
    for (const ir::ValueId id : function.body.results) count(function.constant(id), "");
  }
  return info;
}

ModelInfo describe(const importers::StagedModel& model) {
  ModelInfo info = model.info;
  FunctionInfo& whole = info.functions.front();
  std::set<std::string> missing;
  for (const importers::PlacedStage& stage : model.stages) {
    if (!stage.mil) continue;
    const ModelInfo part = describe(stage.mil->program);
    for (const auto& [form, bytes] : part.weight_bytes)
      info.weight_bytes[form] = checked_add(info.weight_bytes[form], bytes);
    for (const auto& [kind, count] : part.functions.front().op_counts) whole.op_counts[kind] += count;
    for (const auto& [output, kind] : part.functions.front().last_ops) whole.last_ops[output] = kind;
    missing.insert(part.functions.front().missing_ops.begin(), part.functions.front().missing_ops.end());
    whole.opset = std::max(whole.opset, part.functions.front().opset);
  }
  whole.missing_ops.assign(missing.begin(), missing.end());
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

ModelInfo inspect(const std::filesystem::path& path) {
  const formats::ModelLocation location = formats::locate_model(path);
  const importers::ModelPart whole = importers::read_parts(location, path);
  if (!importers::is_mil(whole) || !importers::refusal_of(whole).empty())
    return at_place(path.string(), [&] { return runtime::describe(importers::read_staged_model(whole)); });
  ModelInfo info = runtime::describe(importers::read_mil_part(location).program);
  info.stages = importers::list_stages(whole);
  return info;
}

}  // namespace milrun
