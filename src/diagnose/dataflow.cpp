#include "diagnose/dataflow.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "kernels/decode.h"

namespace milrun::diagnose {
namespace {

/// What one rounding to fp16 leaves. To fall to this from anything better is no loss worth naming.
constexpr double kHalfDb = 74;
/// What is this far off has nothing left to lose.
constexpr double kRuinedDb = 20;
/// How many ops the search for a named weight may look at, each way.
constexpr size_t kScopeReach = 24;

}  // namespace

bool only_moves(const ir::Op& op) {
  return op.kind.starts_with("slice_") || op.kind.starts_with("reshape") || op.kind.starts_with("list_") ||
         is_one_of(op, {"cast", "concat", "expand_dims", "flatten2d", "gather", "gather_along_axis", "gather_nd",
                        "identity", "pad", "read_state", "reverse", "split", "squeeze", "stack", "tile", "transpose"});
}

Dataflow::Dataflow(const ir::Function& function) : function_(function), facts_(function.values.size()) {
  add_block(function.body, false);
  for (const ir::Op* op : ops_) {
    std::vector<ValueId>& operands = operands_[op];
    ir::for_each_read(*op, [&](ValueId read) {
      for (const ValueId id : sources(read)) {
        std::vector<const ir::Op*>& readers = facts_[id].readers;
        if (!readers.empty() && readers.back() == op) continue;
        readers.push_back(op);
        operands.push_back(id);
      }
    });
  }
  for (const ValueId result : function.body.results) {
    for (const ValueId id : sources(result)) facts_[id].is_output = true;
  }
  // Readers number their results after their operands, so backwards each has been judged, loops aside.
  for (auto id = static_cast<ValueId>(facts_.size()); id-- > 0;) {
    Facts& facts = facts_[id];
    facts.is_exponent =
        !facts.is_output && !facts.readers.empty() &&
        std::ranges::all_of(facts.readers, [&](const ir::Op* reader) { return reads_as_exponent(*reader, id); });
  }
}

void Dataflow::add_block(const ir::Block& block, bool is_nested) {
  for (const ir::Op& op : block.ops) {
    for (const ir::Block& nested : op.blocks) add_block(nested, true);
    const auto equate = [&](ValueId alias, ValueId value) { facts_[alias].stands_for.push_back(value); };
    if (is_one_of(op, {"cond", "while_loop"})) {
      ir::for_each_alias(op, equate);
    } else if (is_one_of(op, {"decode", "round_to_fp16"})) {
      equate(op.outputs[0], op.arg("x"));
    } else {
      ops_.push_back(&op);
      for (const ValueId id : op.outputs)
        facts_[id] = {.producer = &op, .position = static_cast<int>(ops_.size()), .is_nested = is_nested};
    }
  }
}

std::vector<ValueId> Dataflow::sources(ValueId id) const {
  if (facts_[id].stands_for.empty()) return {id};
  std::vector<ValueId> reached{id};
  std::unordered_set<ValueId> seen{id};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const ValueId other : facts_[reached[i]].stands_for) {
      if (seen.insert(other).second) reached.push_back(other);
    }
  }
  std::erase_if(reached, [&](ValueId other) { return !facts_[other].stands_for.empty(); });
  return reached;
}

ValueId Dataflow::operand(const ir::Op& op, std::string_view param) const {
  const ValueId id = op.arg(param);
  return id == kNoValue ? kNoValue : sources(id).front();
}

std::optional<double> Dataflow::scalar(ValueId id) const {
  const Constant* constant = function_.constant(id);
  if (constant == nullptr || constant->dtype == DType::kString || constant->shape.count() != 1) return std::nullopt;
  float number = 0;
  kernels::decode_floats(*constant, 0, 1, &number);
  return number;
}

bool Dataflow::reads_as_exponent(const ir::Op& reader, ValueId id) const {
  if (is_one_of(reader, {"softmax", "exp", "reduce_log_sum_exp", "shape", "equal"})) return true;
  if (reader.kind == "scaled_dot_product_attention") return operand(reader, "attn_mask") == id;
  const bool passes_on =
      only_moves(reader) || is_one_of(reader, {"add", "sub", "mul", "select", "fill", "fill_like", "band_part",
                                               "maximum", "minimum", "clip", "reduce_max"});
  return passes_on && std::ranges::all_of(reader.outputs, [&](ValueId result) { return is_exponent(result); });
}

/// coremltools saves no scopes, but it names each weight after its module: "layers_3_mlp_weight_to_fp16".
std::string Dataflow::module_of(const ir::Op& op) const {
  constexpr std::string_view kSuffix = "_weight";
  for (const ValueId id : operands(op)) {
    const ir::Value& weight = value(id);
    const size_t end = weight.constant ? weight.name.rfind(kSuffix) : std::string::npos;
    if (end == std::string::npos) continue;
    // A number after it marks a variable of the source, such as "attention_weight_3", and no parameter.
    const std::string_view rest = std::string_view(weight.name).substr(end + kSuffix.size());
    if (rest.empty() || (rest.size() > 1 && rest[0] == '_' && (rest[1] < '0' || rest[1] > '9')))
      return weight.name.substr(0, end);
  }
  return {};
}

std::string Dataflow::scope_of(const ir::Op& op) const {
  if (std::string own = module_of(op); !own.empty()) return own;
  for (const bool forwards : {true, false}) {
    std::vector<const ir::Op*> reached{&op};
    const auto reach = [&](const ir::Op* other) {
      if (other != nullptr && reached.size() < kScopeReach && std::ranges::find(reached, other) == reached.end())
        reached.push_back(other);
    };
    size_t visited = 0;
    while (visited < reached.size()) {
      const ir::Op& near = *reached[visited++];
      if (const std::string name = module_of(near); !name.empty()) return (forwards ? "before " : "after ") + name;
      // What lies beyond a layer without a name is no longer near.
      if (near.find_arg("weight") != nullptr) continue;
      if (forwards) {
        for (const ValueId id : near.outputs) std::ranges::for_each(readers(id) | std::views::take(kScopeReach), reach);
      } else {
        for (const ValueId id : operands(near)) reach(producer(id));
      }
    }
  }
  return {};
}

Site Dataflow::site(ValueId id) const {
  const ir::Op* op = producer(id);
  if (op == nullptr) return {.op = value(id).constant ? "const" : "input", .name = value(id).name};
  return {op->kind, value(id).name, std::max(op->line, 0), facts_[id].position, scope_of(*op)};
}

std::vector<double> Dataflow::falls(const std::vector<std::optional<double>>& snr_db) const {
  std::vector<double> carried(facts_.size(), kHalfDb);
  for (const ValueId id : function_.body.params) carried[id] = std::min(kHalfDb, snr_db[id].value_or(kHalfDb));
  std::vector<double> falls(facts_.size());
  for (const ir::Op* op : ops_) {
    double before = kHalfDb;
    for (const ValueId id : operands(*op)) before = std::min(before, carried[id]);
    for (const ValueId id : op->outputs) {
      const double own = std::min(kHalfDb, snr_db[id].value_or(before));
      if (before > kRuinedDb && (!only_moves(*op) || op->kind == "cast")) falls[id] = std::max(0.0, before - own);
      // A finite mask swells the signal, and hides the errors of the scores that it is added to.
      carried[id] = is_exponent(id) ? std::min(before, own) : own;
    }
  }
  return falls;
}

}  // namespace milrun::diagnose
