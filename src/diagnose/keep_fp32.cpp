#include "diagnose/keep_fp32.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <unordered_set>

#include "diagnose/report_text.h"
#include "ops/registry.h"

namespace milrun::diagnose {
namespace {

/// Other inputs give other peaks, so a tensor that reaches half of fp16's range is kept too.
constexpr double kSafePeak = kLargestFp16 / 2;
/// Below this, fp16 has lost over two of its eleven bits.
constexpr double kTiny = 0x1p-16;

/// Collects the ops to keep. Each `keep_` method covers one way in which fp16 fails.
class Selection {
 public:
  Selection(const Dataflow& flow, const FaultTracker& tracker)
      : flow_(flow), tracker_(tracker), totals_(tracker.totals()) {}

  void keep_large_values() {
    bool blames_masks = false;
    for (const Event& event : tracker_.events()) {
      const bool is_at_mask =
          flow_.is_exponent(event.value) || (event.cause != kNoValue && totals_[event.cause].infinite > 0);
      blames_masks = blames_masks || (event.harm != kNoValue && is_at_mask);
    }
    for (ValueId id = 0; id < std::ssize(totals_); ++id) {
      const Difference& seen = totals_[id];
      const bool counts_negatives = blames_masks || !flow_.is_exponent(id);
      const bool is_large =
          seen.high > kSafePeak || (counts_negatives && (seen.low < -kSafePeak || (blames_masks && seen.masked > 0)));
      // A constant does not grow with other inputs, so it needs no headroom.
      const bool is_safe = flow_.value(id).constant || !is_float(flow_.value(id).type.dtype);
      if (is_large && !is_safe) keep_tensor(id);
    }
  }

  void keep_events() {
    for (const Event& event : tracker_.events()) {
      if (event.harm == kNoValue) continue;
      if (event.kind == Event::Kind::kDecision) keep_whole_numbers(event.value);
      keep(flow_.producer(event.value));
      if (event.seen.infinite > 0) keep_tensor(event.value);
      if (event.cause != kNoValue && totals_[event.cause].infinite > 0) keep_tensor(event.cause);
      if (event.kind == Event::Kind::kUnderflow || event.kind == Event::Kind::kZero) keep_divisor(event.value);
      blames_epsilon_ = blames_epsilon_ || event.kind == Event::Kind::kEpsilon;
    }
  }

  void keep_small_values() {
    for (const ir::Op* op : flow_.ops()) {
      if (blames_epsilon_ && lost_epsilon_of_norm(*op, flow_) != kNoValue) {
        keep(op);
        keep_tiny(flow_.first_operand(*op));
      }
      const std::optional<Divisor> divisor = divisor_of(*op, flow_, totals_);
      if (!divisor) continue;
      const Difference& source = totals_[divisor->source()];
      const bool is_exposed = divisor->use != Divisor::Use::kRoot && divisor->epsilon_value < kTiny;
      if ((is_exposed && source.below_fp16 > 0) || divisor->rests_on_lost_epsilon(source) ||
          (blames_epsilon_ && divisor->epsilon_is_lost)) {
        keep_divisor(op->outputs[0]);
      }
    }
  }

  /// Keeps the op and those up to `depth` before it, since the digits that a cancellation needs were lost when its
  /// operands were rounded.
  void keep_inexact(ValueId id, int depth) {
    const ir::Op* op = flow_.producer(id);
    if (op == nullptr || depth == 0 || !kept_.insert(op).second) return;
    for (const ValueId operand : flow_.operands(*op)) {
      if (is_float(flow_.value(operand).type.dtype))
        keep_inexact(operand, passes::moves_or_casts(*op) ? depth : depth - 1);
    }
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    if (kept_.empty()) return names;
    std::unordered_set<std::string> listed;
    for (const ir::Op* op : flow_.ops()) {
      if (op->outputs.empty() || ops::has_trait(*op, ops::kCast | ops::kReadsState)) continue;
      const ir::Value& result = flow_.value(op->outputs[0]);
      // The new selector replaces the one that the model was converted with, so it also lists what is fp32 already.
      if (!kept_.contains(op) && result.type.dtype != DType::kFp32) continue;
      std::string name(name_before_casts(result.name));
      // coremltools cleans names in the same way. This also keeps a quote in a name out of the Python code.
      std::ranges::replace_if(name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
      if (listed.insert(name).second) names.push_back(std::move(name));
    }
    return names;
  }

 private:
  void keep(const ir::Op* op) {
    if (op != nullptr) kept_.insert(op);
  }

  /// A tensor stays fp32 only if the op that makes it and all that read it do.
  void keep_tensor(ValueId id) {
    keep(flow_.producer(id));
    for (const ir::Op* reader : flow_.readers(id)) keep(reader);
  }

  /// Keeps the ops between a decision and the integers that it stems from.
  void keep_whole_numbers(ValueId decision) {
    for (std::vector<ValueId> waiting{decision}; !waiting.empty();) {
      const ir::Op* op = flow_.producer(waiting.back());
      waiting.pop_back();
      if (op == nullptr || !before_decisions_.insert(op).second) continue;
      keep(op);
      std::ranges::copy_if(flow_.operands(*op), std::back_inserter(waiting),
                           [&](ValueId id) { return is_float(flow_.value(id).type.dtype); });
    }
  }

  void keep_divisor(ValueId result) {
    const ir::Op& op = *flow_.producer(result);
    const Divisor divisor = *divisor_of(op, flow_, totals_);
    keep(&op);
    // With its true epsilon, a reciprocal can be far larger than it was seen to be.
    if (divisor.use == Divisor::Use::kDivision && !divisor.is_quotient) keep_tensor(result);
    for (const ValueId id : divisor.path) keep(flow_.producer(id));
    if (const ir::Op* producer = flow_.producer(divisor.source())) {
      for (const ValueId id : flow_.operands(*producer)) keep_tiny(id);
    }
  }

  /// Keeps the ops upstream for as long as their results are too small for fp16.
  void keep_tiny(ValueId start) {
    for (std::vector<ValueId> waiting{start}; !waiting.empty();) {
      const ValueId id = waiting.back();
      waiting.pop_back();
      const Difference& seen = totals_[id];
      const ir::Op* op = flow_.producer(id);
      const bool is_tiny = seen.below_fp16 > 0 || std::sqrt(seen.signal / static_cast<double>(seen.count)) < kTiny;
      if (op == nullptr || !is_tiny || !is_float(flow_.value(id).type.dtype) || !tiny_.insert(id).second) continue;
      keep(op);
      waiting.insert(waiting.end(), flow_.operands(*op).begin(), flow_.operands(*op).end());
    }
  }

  const Dataflow& flow_;
  const FaultTracker& tracker_;
  const std::vector<Difference>& totals_;
  std::unordered_set<const ir::Op*> kept_;
  std::unordered_set<const ir::Op*> before_decisions_;
  std::unordered_set<ValueId> tiny_;
  bool blames_epsilon_ = false;
};

}  // namespace

std::string_view name_before_casts(std::string_view name) { return name.substr(0, name.find("_cast_fp16")); }

std::vector<std::string> ops_to_keep(const Dataflow& flow, const FaultTracker& tracker, ValueId inexact) {
  constexpr int kInexactDepth = 3;
  Selection selection(flow, tracker);
  selection.keep_inexact(inexact, kInexactDepth);
  selection.keep_large_values();
  selection.keep_events();
  selection.keep_small_values();
  return selection.names();
}

std::vector<std::string> selector_code(std::span<const std::string> names) {
  std::string list;
  for (const std::string& name : names) list += fmt::format("{}\"{}\",", list.empty() ? "" : " ", name);
  std::vector<std::string> lines{"import re", "import coremltools as ct", "KEEP_FP32 = {"};
  add_paragraph(lines, list, 4);
  // The selector sees the source's names, such as "x.1" and "12", which the file has as "x_1" and "var_12".
  lines.insert(lines.end(), {"}", "def op_selector(op):",
                             R"(    names = [re.sub("[^0-9A-Za-z]", "_", each.name) for each in (op, *op.outputs)])",
                             R"(    return not any(name in KEEP_FP32 or "var_" + name in KEEP_FP32 for name in names))",
                             "compute_precision = ct.transform.FP16ComputePrecision(op_selector)"});
  return lines;
}

}  // namespace milrun::diagnose
