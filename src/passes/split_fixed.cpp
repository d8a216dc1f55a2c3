// Splits a function for inputs that stay the same over many calls, such as an encoder's output while a decoder runs.
// Each value is marked by what it depends on, and each of two copies of the function then drops the other's ops.
#include "passes/split_fixed.h"

#include <algorithm>

#include "ops/registry.h"

namespace milrun::passes {
namespace {

/// What a value depends on.
enum class Source : std::uint8_t { kConstants, kFixed, kCall };
enum class Need : std::uint8_t { kNone, kShape, kElements };

std::vector<Source> sources_of(const ir::Function& function, std::span<const ir::ValueId> fixed) {
  std::vector<Source> sources(function.values.size(), Source::kConstants);
  for (const ir::ValueId id : function.body.params) sources[id] = Source::kCall;
  for (const ir::ValueId id : fixed) sources[id] = Source::kFixed;
  const auto can_be_passed = [&](ir::ValueId id) {
    const ir::Type& type = function.type(id);
    return type.kind == ir::ValueKind::kTensor && type.dtype != DType::kString && bits_of(type.dtype) >= 8;
  };
  for (const ir::Op& op : function.body.ops) {
    const bool can_move =
        op.blocks.empty() && !ops::has_trait(op, ops::kRandom) && std::ranges::all_of(op.outputs, can_be_passed);
    Source source = can_move ? Source::kConstants : Source::kCall;
    ir::for_each_read(op, [&](ir::ValueId id) { source = std::max(source, sources[id]); });
    for (const ir::ValueId id : op.outputs) sources[id] = source;
  }
  return sources;
}

void note_needs(const ir::Op& op, const ir::Function& function, bool is_for_shape, std::vector<Need>& needs) {
  if (!op.blocks.empty()) return ir::for_each_read(op, [&](ir::ValueId id) { needs[id] = Need::kElements; });
  const ops::Binding binding = ops::bind(op, function);
  for (size_t i = 0; i < binding.def->params.size(); ++i) {
    const bool reads_shape = (binding.def->params[i].flags & ops::kShapeOnly) != 0 || (is_for_shape && i == 0);
    for (const ir::ValueId id : binding.operands_of(i))
      needs[id] = std::max(needs[id], reads_shape ? Need::kShape : Need::kElements);
  }
}

/// Drops the ops that the results do not need, and those whose source is `taken`, which the other function computes.
/// Returns the values of that source that are still read, and so have to be passed in.
std::vector<ir::ValueId> prune(ir::Function& function, std::span<const Source> sources, Source taken) {
  std::vector<Need> needs(function.values.size(), Need::kNone);
  for (const ir::ValueId id : function.body.results) needs[id] = Need::kElements;
  std::vector<ir::ValueId> passed;
  std::vector<ir::Op> kept;
  for (auto op = function.body.ops.rbegin(); op != function.body.ops.rend(); ++op) {
    Need need = Need::kNone;
    for (const ir::ValueId id : op->outputs) need = std::max(need, needs[id]);
    const Source source = op->outputs.empty() ? Source::kCall : sources[op->outputs[0]];
    // A view of which only the shape is read, such as heads tiled for attention, stays: passing it would mean storing
    // it.
    const bool is_for_shape = need == Need::kShape && ops::find_op(op->kind)->view != nullptr;
    if (source == taken && !is_for_shape) {
      std::ranges::copy_if(op->outputs, std::back_inserter(passed),
                           [&](ir::ValueId id) { return needs[id] != Need::kNone; });
    } else if (source == Source::kCall || need != Need::kNone) {
      note_needs(*op, function, is_for_shape, needs);
      kept.push_back(std::move(*op));
    }
  }
  function.body.ops.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::ranges::copy_if(function.body.params, std::back_inserter(passed),
                       [&](ir::ValueId id) { return sources[id] == taken && needs[id] != Need::kNone; });
  return passed;
}

}  // namespace

SplitFunction split_fixed(const ir::Function& function, std::span<const ir::ValueId> fixed) {
  const std::vector<Source> sources = sources_of(function, fixed);
  SplitFunction split{function, function};
  ir::Block& once = split.once.body;
  once.params.assign(fixed.begin(), fixed.end());
  once.results = prune(split.rest, sources, Source::kFixed);
  prune(split.once, sources, Source::kCall);
  std::vector<ir::ValueId>& params = split.rest.body.params;
  std::erase_if(params, [&](ir::ValueId id) { return sources[id] == Source::kFixed; });
  params.insert(params.end(), once.results.begin(), once.results.end());
  // As floats are held wider than declared, they are passed on without rounding.
  for (const ir::ValueId id : once.results) {
    if (is_float(function.type(id).dtype)) split.rest.values[id].type.dtype = DType::kFp32;
  }
  return split;
}

}  // namespace milrun::passes
