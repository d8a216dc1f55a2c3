#include "diagnose/site.h"

#include <algorithm>
#include <ranges>

#include "ops/registry.h"

namespace milrun::diagnose {
namespace {

/// coremltools saves no scopes, but it names each weight after its module: "layers_3_mlp_weight_to_fp16".
std::string module_of(const Dataflow& flow, const ir::Op& op) {
  constexpr std::string_view kSuffix = "_weight";
  for (const ValueId id : flow.operands(op)) {
    const ir::Value& weight = flow.value(id);
    const size_t end = weight.constant ? weight.name.rfind(kSuffix) : std::string::npos;
    if (end == std::string::npos) continue;
    // A number after the suffix, as in "attention_weight_3", marks a variable of the source and not a parameter.
    const std::string_view rest = std::string_view(weight.name).substr(end + kSuffix.size());
    if (rest.empty() || (rest.size() > 1 && rest[0] == '_' && (rest[1] < '0' || rest[1] > '9')))
      return weight.name.substr(0, end);
  }
  return {};
}

/// The op's own module, or else the nearest one that a breadth-first search finds: first downstream, then upstream.
std::string scope_of(const Dataflow& flow, const ir::Op& op) {
  constexpr size_t kMostOpsEachWay = 24;
  if (std::string own = module_of(flow, op); !own.empty()) return own;
  for (const bool forwards : {true, false}) {
    std::vector<const ir::Op*> reached{&op};
    const auto reach = [&](const ir::Op* other) {
      if (other != nullptr && reached.size() < kMostOpsEachWay && std::ranges::find(reached, other) == reached.end())
        reached.push_back(other);
    };
    size_t visited = 0;
    while (visited < reached.size()) {
      const ir::Op& near = *reached[visited++];
      if (const std::string name = module_of(flow, near); !name.empty())
        return (forwards ? "before " : "after ") + name;
      // The search stops at a linear or a conv whose weight has no such name, since a name from beyond it would
      // mislead.
      if (ops::has_trait(near, ops::kMatmul) && ops::operand_with_role(near, ops::kWeight) != kNoValue) continue;
      if (forwards) {
        for (const ValueId id : near.outputs)
          std::ranges::for_each(flow.readers(id) | std::views::take(kMostOpsEachWay), reach);
      } else {
        for (const ValueId id : flow.operands(near)) reach(flow.producer(id));
      }
    }
  }
  return {};
}

}  // namespace

Site site_of(const Dataflow& flow, ValueId id) {
  const ir::Value& value = flow.value(id);
  const ir::Op* op = flow.producer(id);
  if (op == nullptr) return {.op = value.constant ? "const" : "input", .name = value.name};
  return {.op = op->kind,
          .name = value.name,
          .line = std::max(op->line, 0),
          .position = flow.position(id),
          .scope = scope_of(flow, *op)};
}

std::vector<double> accuracy_falls(const Dataflow& flow, const std::vector<std::optional<double>>& snr_db) {
  // One rounding to fp16 leaves about 74 dB. Accuracies are capped there, so that such a rounding counts as no fall.
  constexpr double kFp16Db = 74;
  // An op whose operands are already below 20 dB is not blamed for what it makes of them.
  constexpr double kRuinedDb = 20;
  std::vector<double> carried(snr_db.size(), kFp16Db);
  for (const ValueId id : flow.function().body.params) carried[id] = std::min(kFp16Db, snr_db[id].value_or(kFp16Db));
  std::vector<double> falls(snr_db.size());
  for (const ir::Op* op : flow.ops()) {
    double before = kFp16Db;
    for (const ValueId id : flow.operands(*op)) before = std::min(before, carried[id]);
    for (const ValueId id : op->outputs) {
      const double own = std::min(kFp16Db, snr_db[id].value_or(before));
      if (before > kRuinedDb && !ops::has_trait(*op, ops::kMoves)) falls[id] = std::max(0.0, before - own);
      // A finite mask such as -1e4 inflates the signal, and so hides the errors of the scores that it is added to.
      carried[id] = flow.is_exponent(id) ? std::min(before, own) : own;
    }
  }
  return falls;
}

}  // namespace milrun::diagnose
