// Ops that touch only a part of a state, where a program reads or writes the whole of it.
#include <algorithm>
#include <cmath>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/convert.h"
#include "kernels/squares.h"
#include "ops/moves.h"
#include "ops/slice.h"
#include "ops/state_window.h"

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
};

// write_state_slice(input, update, and the rest of slice_update's)
struct WriteStateSlice {
  static constexpr std::string_view name = "write_state_slice";
  static constexpr int since = kInternalOp;
  static constexpr auto params = with_slice_params(kStateInput, Param{"update", kTensor | kStrided});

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
};

// scale_state_rows(input, factors): `factors` broadcasts to the state, with one for each row. Most of them are 1.
struct ScaleStateRows {
  static constexpr std::string_view name = "scale_state_rows";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {kStateInput, {"factors", kFloat}};

  static Types infer(const Call& /*call*/) { return {}; }

  static void run(const Call& call, Outputs /*out*/) {
    StateBuffer& state = *call.tensor("input").state;
    const Shape& shape = state.type().shape;
    const TensorRef factors = call.tensor("factors").broadcast_to(shape);
    constexpr int64_t kMostFloats = 4096;
    const Shape matrices = shape.slice(0, shape.rank() - 2);
    const int64_t rows = shape[matrices.rank()];
    const int64_t step = factors.strides[matrices.rank()];
    for (int64_t matrix = 0; matrix < matrices.count(); ++matrix) {
      const float* factor = factors.floats() + offset_of(unflatten(matrix, matrices), factors.strides);
      for (int64_t row = 0, end = 0; row < rows; row = end) {
        // Neighbouring rows with one factor go together, as far as they fit in L1.
        const float by = factor[row * step];
        for (end = row + 1; end < rows && factor[end * step] == by && (end - row) * shape.back() < kMostFloats;) ++end;
        if (by == 1) continue;
        const int64_t count = (end - row) * shape.back();
        update(state, (matrix * rows + row) * shape.back(), count, [count, by](float* values) {
          for (int64_t i = 0; i < count; ++i) values[i] *= by;
        });
      }
    }
  }
};

// add_to_state_slots(input, weights, values, perm): adds weights' * values to the state, whose axes in the order of
// `perm` are the slots and then those of a row of `values`. Most weights are 0.
struct AddToStateSlots {
  static constexpr std::string_view name = "add_to_state_slots";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {kStateInput, {"weights", kFloat}, {"values", kFloat}, {"perm", kInt}};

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
};

}  // namespace

Family state_in_place_ops() {
  return family<StateWindow, ReadStateWindow, WriteStateSlice, ScaleStateRows, AddToStateSlots>();
}

}  // namespace milrun::ops
