// Region rules, with which a call skips its padding. runtime/region_propagation.h states the algorithm: it goes back
// from a call's results, and asks each op what the wanted box of its result reads of its operands.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "kernels/reduce.h"
#include "ops/bounds.h"
#include "ops/box.h"
#include "ops/call.h"

namespace milrun::ops {

/// What a step reads of one operand, if that is not the whole.
struct OperandRegion {
  size_t slot = 0;
  Box view;  ///< The op sees this box in place of the operand.
  /// Within `view`, the elements that count. The others may not have been computed, and the op sees `filler`.
  Box valid;
  float filler = 0;
  bool prefers_dense = false;  ///< Copy the box even though the op could take its strides.
};

/// The key positions that an attention step keeps, and what it must prove about the others.
struct KeptKeys {
  int64_t begin = 0;
  int64_t end = 0;
  /// The least by which the mask lowers the score of a dropped key. If it is infinite, there is nothing to prove.
  double gap = 0;
  /// Whether the dropped keys are in memory, so that their norms can be measured.
  bool can_measure_dropped = false;
  /// The most by which the norm of a dropped key can exceed what is measured.
  double unmeasured_norm = 0;
};

/// How much of one step a call runs.
struct StepRegion {
  enum class Kind : std::uint8_t {
    kSkipped,
    kWhole,     ///< As in any call, though `operands` may say that it does not read all of them.
    kView,      ///< As in any call, but a view that must be copied is copied only where it is wanted.
    kReshape,   ///< The same, for a view that keeps the order of all elements. `result` is a box of the operand.
    kNarrowed,  ///< The op runs unchanged on the boxes in `operands`, and that gives the box `result`.
    kCustom,    ///< `run` computes the box `result`.
  };

  Kind kind = Kind::kWhole;
  Box result;
  std::vector<OperandRegion> operands;
  /// It returns false if the region rests on a bound that the data turns out to break. The call then starts again.
  bool (*run)(const Call&, const StepRegion&, const TensorRef& result) = nullptr;
  KeptKeys keys;

  /// How much of the step's first result is computed, from 0 to 1.
  double share_of(const TensorRef& whole) const {
    if (kind == Kind::kSkipped || kind == Kind::kWhole) return kind == Kind::kWhole ? 1 : 0;
    return static_cast<double>(result.count()) / static_cast<double>(std::max<int64_t>(whole.count(), 1));
  }
};

/// Keeps answers for one call, as every layer asks the same of the same mask or table.
template <class Answer>
class Memo {
 public:
  struct Question {
    const Operand* operand = nullptr;
    const Operand* other = nullptr;
    int value = 0;
    Box within;

    friend bool operator==(const Question&, const Question&) = default;
  };

  Answer get(const Question& question, FunctionRef<Answer()> compute) {
    // A program may have as many masks as ops, and a search of them all would then take quadratic time.
    constexpr size_t kMostEntries = 256;
    if (entries_.size() == kMostEntries) clear();
    const auto found = std::ranges::find(entries_, question, &std::pair<Question, Answer>::first);
    return found != entries_.end() ? found->second : entries_.emplace_back(question, compute()).second;
  }
  void clear() { entries_.clear(); }

 private:
  std::vector<std::pair<Question, Answer>> entries_;
};

/// What a rule may ask about the rest of a call. By then every shape is known, and so are the elements of constants,
/// inputs and the prologue's results. The other values are deferred, and their `data` is null.
class CallAnalysis {
 public:
  virtual ~CallAnalysis() = default;

  /// What later steps and the caller read of a value. For a state, that is of its contents at the current step.
  virtual Box& wanted(const Operand& value) = 0;
  virtual Bound bound(const Operand& value) = 0;
  /// No norm of these vectors is above this. It is infinite or NaN if nothing is known.
  virtual double max_norm(const Vectors& vectors) = 0;
  /// How much the norm of a state's row could grow, were none of the writes before the current step skipped.
  virtual double max_norm_of_writes(const Operand& state) = 0;
  /// The step that gives a deferred value; none for any other value.
  virtual std::optional<Call> deferred_producer(const Operand& value) = 0;

  bool is_finite(const Operand& value) { return bound(value) >= Bound::kFinite; }
  /// As ops::box_without, with the answer kept.
  Box box_without(const Operand& mask, const Box& within, int value) {
    return unmasked_boxes.get({.operand = &mask, .value = value, .within = within},
                              [&] { return ops::box_without(mask, within, value); });
  }

  /// Whether keys under a finite mask may be dropped, on a bound that is checked only once the queries are known.
  bool may_bound_keys = true;

  void clear_memos() {
    unmasked_boxes.clear();
    unmasked_keys.clear();
    masks_leave_a_key.clear();
    gains.clear();
  }

  Memo<Box> unmasked_boxes;
  Memo<KeptKeys> unmasked_keys;
  Memo<bool> masks_leave_a_key;
  Memo<double> gains;
  /// By a layer's result, a range of its channels and the length of a vector. These depend on constants alone.
  std::map<std::tuple<const Operand*, int64_t, int64_t, int64_t>, double> norms_of_layer_outputs;
};

/// What a region rule sees of a step, and how it answers. A rule that says nothing of an operand needs all of it,
/// unless the operand is a state. Any rule other than `needs_everything` must update a state's CallAnalysis::wanted
/// itself.
struct RegionQuery {
  const Call& call;
  Operands results;
  CallAnalysis& analysis;
  StepRegion& region;

  const Operand& result() const { return results[0]; }
  /// The box of the result that is read. It is not empty.
  const Box& wanted() const { return analysis.wanted(results[0]); }

  /// Has the op run on boxes of its operands, to give this box of its result, which must contain `wanted()`.
  void compute(const Box& box) const {
    region.kind = StepRegion::Kind::kNarrowed;
    region.result = box;
  }
  OperandRegion& need(size_t slot, const Box& view, const Box& valid) const {
    return region.operands.emplace_back(OperandRegion{.slot = slot, .view = view, .valid = valid});
  }
  OperandRegion& need(ParamName param, const Box& view, const Box& valid) const {
    return need(call.slot(param), view, valid);
  }
  OperandRegion& need(ParamName param, const Box& view) const { return need(param, view, view); }
};

using RegionRule = void (*)(const RegionQuery&);

/// The op runs whole if any of its results is wanted.
inline void needs_everything(const RegionQuery& /*query*/) {}

/// For an op that has `view`: the elements that the wanted box shows.
void needs_viewed_box(const RegionQuery& query);

/// For an op that mixes the elements of `x` only along these axes, and either keeps them or drops them all.
void needs_whole_axes(const RegionQuery& query, kernels::Axes axes);
/// The same, along the parameter `axis`.
void needs_whole_axis(const RegionQuery& query);
/// The same, along the parameter `axes`, which are all axes if it is left out.
void needs_whole_listed_axes(const RegionQuery& query);
/// The same, along the last axis.
void needs_whole_rows(const RegionQuery& query);

/// A result of a view op, as strides into a dense first operand that starts at address zero; none if it is no view.
std::optional<TensorRef> view_of_dense(const Call& call, Operands results, size_t result);

}  // namespace milrun::ops
