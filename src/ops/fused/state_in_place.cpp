// Ops that touch only a part of a state, where a program reads or writes the whole of it.
#include <algorithm>
#include <cmath>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/convert.h"
#include "kernels/squares.h"
#include "ops/moves.h"
#include "ops/slice.h"
#include "ops/state.h"

namespace milrun::ops {
namespace {

constexpr Param kStateInput{"input", kState};

TensorRef whole_window(const TensorType& state) { return TensorRef::dense(state.dtype, state.shape, nullptr); }

Shape rows_of(const Shape& shape) { return shape.slice(0, shape.rank() - 1); }

/// Replaces `count` elements of a float state by what `change` makes of them.
void update(StateBuffer& state, int64_t first, int64_t count, FunctionRef<void(float*)> change) {
  thread_local Buffer scratch;
  auto* values = scratch.reserve_for<float>(count);
  kernels::widen(state.type().dtype, state.data(), first, count, values);
  change(values);
  kernels::narrow(state.type().dtype, values, count, state.modify(first, count));
}

// state_window(input)
struct StateWindow {
  static constexpr std::string_view name = "state_window";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {kStateInput};
  static constexpr Properties properties = {
      .traits = kMoves | kReadsState, .flops = no_flops, .regions = needs_same_box_of_state, .bound = keeps_sign};

  static Types infer(const Call& call) { return {call.type("input")}; }
  static bool view(const Call& call, Outputs out) { return set_view(out[0], whole_window(call.type("input"))); }
};

// read_state_window(input, window)
struct ReadStateWindow {
  static constexpr std::string_view name = "read_state_window";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {kStateInput, {"window", kTensor | kStrided}};

  static Types infer(const Call& call) { return {call.type("window")}; }

  static void run(const Call& call, Outputs out) {
    const StateBuffer& state = *call.tensor("input").state;
    const Operand& window = call.tensor("window");
    const Shape rows = rows_of(window.shape);
    const int64_t length = window.shape.back();
    parallel_ranges(
        call.context().threads, rows.count(), ceil_div(kernels::kStreamGrain, length), [&](int64_t begin, int64_t end) {
          for (Shape index = unflatten(begin, rows); begin < end; ++begin, next_index(index, rows)) {
            kernels::widen(state.type().dtype, state.data(), window_start(window) + offset_of(index, window.strides),
                           length, out[0].words() + begin * length);
          }
        });
  }

  static void regions(const RegionQuery& query) {
    query.compute(query.wanted());
    query.need("window", query.wanted());
  }

  static constexpr Properties properties = {
      .traits = kMoves | kReadsState, .flops = no_flops, .regions = regions, .bound = keeps_finite};
};

// write_state_slice(input, update, and the rest of slice_update's)
struct WriteStateSlice {
  static constexpr std::string_view name = "write_state_slice";
  static constexpr int since = kInternalOp;
  static constexpr auto params = with_slice_params<kData>(kStateInput, Param{"update", kTensor | kStrided});

  static Types infer(const Call& /*call*/) { return {}; }

  static void run(const Call& call, Outputs /*out*/) {
    StateBuffer& state = *call.tensor("input").state;
    TensorRef target = update_target(call, whole_window(state.type()));
    const TensorRef& source = call.tensor("update");
    if (target.count() == 0) return;
    if (target.rank() == 0 || !target.has_dense_rows() || !source.has_dense_rows()) target.shape.push_back(1);
    const Shape rows = rows_of(target.shape);
    const int64_t length = target.shape.back();
    Shape index = Shape::filled(rows.rank(), 0);
    do {
      std::byte* stored = state.modify(window_start(target) + offset_of(index, target.strides), length);
      kernels::narrow(state.type().dtype, source.words() + offset_of(index, source.strides), length, stored);
    } while (next_index(index, rows));
  }

  /// The slots that it writes; none if its bounds are deferred.
  static std::optional<TensorRef> known_target(const Call& call) {
    if (!call.tensor("begin").has_elements() || !call.tensor("end").has_elements()) return std::nullopt;
    return update_target(call, whole_window(call.type("input")));
  }

  static void regions(const RegionQuery& query) {
    const TensorRef whole = whole_window(query.call.type("input"));
    const Box& read = wanted_of_state(query);
    const std::optional<TensorRef> target = read.covers(whole.shape) ? std::nullopt : known_target(query.call);
    if (!target) return;
    const Box update = Box::whole(target->shape);
    const Box written = source_of(update, *target, whole.shape);
    Box shared = written;
    shared.intersect(read);
    if (shared.is_empty) {
      query.region.kind = StepRegion::Kind::kSkipped;
      return;
    }
    Box valid = update;
    for (int axis = 0; axis < target->rank(); ++axis) {
      for (int at = 0; at < whole.rank(); ++at) {
        const bool is_same_axis = target->shape[axis] > 1 && target->strides[axis] == whole.strides[at] &&
                                  written.end[at] - written.begin[at] == target->shape[axis];
        if (is_same_axis) valid.set(axis, shared.begin[at] - written.begin[at], shared.end[at] - written.begin[at]);
      }
    }
    query.region.kind = StepRegion::Kind::kNarrowed;
    query.need("update", update, valid);
  }

  static NormBound norm(const NormQuery& query) {
    const std::optional<TensorRef> target = known_target(query.call);
    const bool writes_whole_rows =
        target && target->rank() > 0 && target->shape.back() == query.vectors.length && target->strides.back() == 1;
    if (!writes_whole_rows) return {};
    return {max_or_nan(query.earlier_writes, max_norm_of_rows(query, "update"))};
  }

  static constexpr Properties properties = {
      .traits = kWritesState, .flops = no_flops, .regions = regions, .bound = keeps_finite, .norm = norm};
};

// scale_state_rows(input, factors): `factors` broadcasts to the state, with one for each row. Most of them are 1.
struct ScaleStateRows {
  static constexpr std::string_view name = "scale_state_rows";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {kStateInput, {"factors", kFloat | kData | kMayMask}};

  static Types infer(const Call& /*call*/) { return {}; }

  static void run(const Call& call, Outputs /*out*/) {
    StateBuffer& state = *call.tensor("input").state;
    const Shape& shape = state.type().shape;
    const TensorRef factors = call.tensor("factors").broadcast_to(shape);
    constexpr int64_t kMostFloats = 4096;
    const Shape matrices = shape.slice(0, shape.rank() - 2);
    const int64_t rows = shape[matrices.rank()];
    const int64_t stride = factors.strides[matrices.rank()];
    for (int64_t matrix = 0; matrix < matrices.count(); ++matrix) {
      const float* factor = factors.floats() + offset_of(unflatten(matrix, matrices), factors.strides);
      for (int64_t row = 0, end = 0; row < rows; row = end) {
        // Neighbouring rows with one factor go together, as far as they fit in L1.
        const float by = factor[row * stride];
        for (end = row + 1; end < rows && factor[end * stride] == by && (end - row) * shape.back() < kMostFloats;)
          ++end;
        if (by == 1) continue;
        const int64_t count = (end - row) * shape.back();
        update(state, (matrix * rows + row) * shape.back(), count, [count, by](float* values) {
          for (int64_t i = 0; i < count; ++i) values[i] *= by;
        });
      }
    }
  }

  static void regions(const RegionQuery& query) {
    const Shape& factors = query.call.shape("factors");
    // Only factors that differ by slot alone, so that this skips the same slots as add_to_state_slots does.
    if (factors[factors.rank() - 2] != factors.count()) return;
    query.region.kind = StepRegion::Kind::kNarrowed;
    query.need("factors", Box::whole(factors), project(wanted_of_state(query), factors)).filler = 1;
  }

  static NormBound norm(const NormQuery& query) {
    const bool only_shrinks =
        query.call.tensor("factors").data != nullptr && max_magnitude(query.call.floats("factors")) <= 1;
    return only_shrinks ? NormBound{query.earlier_writes} : NormBound{};
  }

  static constexpr Properties properties = {
      .traits = kWritesState, .flops = flops_per_input<1>, .regions = regions, .bound = keeps_finite, .norm = norm};
};

// add_to_state_slots(input, weights, values, perm): adds weights' * values to the state, whose axes in the order of
// `perm` are the slots and then those of a row of `values`. Most weights are 0.
struct AddToStateSlots {
  static constexpr std::string_view name = "add_to_state_slots";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {
      kStateInput, {"weights", kFloat | kData | kMayMask}, {"values", kFloat | kData}, {"perm", kInt}};

  static Types infer(const Call& /*call*/) { return {}; }

  /// The places of the weights that count, by slot. A zero counts if it meets an infinity or a NaN.
  static std::vector<std::pair<int64_t, int64_t>> find_weights(const Operand& weights, const Operand& values) {
    const bool takes_zeros = !std::isfinite(kernels::sum_of_squares(values.floats(), values.count()));
    constexpr int64_t kStretch = 64;
    std::vector<std::pair<int64_t, int64_t>> places;
    const int64_t count = weights.count();
    for (int64_t first = 0; first < count; first += kStretch) {
      const std::span<const Word> stretch(weights.words() + first, std::min(kStretch, count - first));
      Word any = takes_zeros ? 1 : 0;
      for (const Word bits : stretch) any |= bits;
      for (int64_t i = first; any != 0 && i < first + std::ssize(stretch); ++i) {
        if (takes_zeros || weights.floats()[i] != 0) places.emplace_back(i % weights.shape[1], i / weights.shape[1]);
      }
    }
    std::ranges::sort(places);
    return places;
  }

  static void run(const Call& call, Outputs /*out*/) {
    StateBuffer& state = *call.tensor("input").state;
    const Operand& weights = call.tensor("weights");
    const Operand& values = call.tensor("values");
    const TensorRef slots = permuted(whole_window(state.type()), Shape::of(call.ints("perm")));
    const int64_t length = slots.shape.back();
    Shape rows = rows_of(slots.shape);
    rows[0] = 1;
    const auto places = find_weights(weights, values);
    Shape index = Shape::filled(rows.rank(), 0);
    for (int64_t column = 0; column < values.shape[1]; column += length, next_index(index, rows)) {
      for (auto place = places.begin(); place != places.end();) {
        const int64_t slot = place->first;
        update(state, slot * slots.strides[0] + offset_of(index, slots.strides), length, [&](float* sums) {
          for (; place != places.end() && place->first == slot; ++place) {
            const float weight = weights.floats()[place->second * weights.shape[1] + slot];
            const float* row = values.floats() + place->second * values.shape[1] + column;
            std::transform(sums, sums + length, row, sums,
                           [weight](float sum, float value) { return sum + weight * value; });
          }
        });
      }
    }
  }

  /// Each row of values usually goes to one slot.
  static double flops(const Call& call, Operands /*results*/) {
    return 2 * static_cast<double>(call.shape("values").count());
  }

  static void regions(const RegionQuery& query) {
    const Call& call = query.call;
    const Operand& weights = call.tensor("weights");
    const Box& read = wanted_of_state(query);
    if (weights.data == nullptr || !query.analysis.is_finite(call.tensor("values"))) return;
    const int axis = call.ints("perm")[0];
    const Box read_slots = Box::whole(weights.shape).set(1, read.begin[axis], read.is_empty ? 0 : read.end[axis]);
    const Box nonzero = query.analysis.box_without(weights, read_slots, 0);
    query.region.kind = nonzero.is_empty ? StepRegion::Kind::kSkipped : StepRegion::Kind::kNarrowed;
    query.need("weights", Box(nonzero).set(1, 0, weights.shape[1]), nonzero);
    query.need("values", Box(nonzero).set(1, 0, call.shape("values")[1]));
  }

  /// The most that the magnitudes of one slot's weights add up to.
  static double max_slot_weight(const Operand& weights) {
    std::vector<float> sums(weights.shape[1]);
    for (int64_t row = 0; row < weights.shape[0]; ++row) {
      std::transform(sums.begin(), sums.end(), weights.floats() + row * weights.shape[1], sums.begin(),
                     [](float sum, float weight) { return sum + std::abs(weight); });
    }
    return max_magnitude(sums);
  }

  static NormBound norm(const NormQuery& query) {
    const Operand& weights = query.call.tensor("weights");
    if (weights.data == nullptr || query.call.ints("perm")[0] != query.vectors.axis - 1) return {};
    const double gain = query.analysis.gains.get({.operand = &weights}, [&] { return max_slot_weight(weights); });
    return {query.earlier_writes + gain * max_norm_of_rows(query, "values")};
  }

  static constexpr Properties properties = {
      .traits = kWritesState, .flops = flops, .regions = regions, .bound = keeps_finite, .norm = norm};
};

}  // namespace

Family state_in_place_ops() {
  return family<StateWindow, ReadStateWindow, WriteStateSlice, ScaleStateRows, AddToStateSlots>();
}

}  // namespace milrun::ops
