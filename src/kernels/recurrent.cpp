// RNN, GRU and LSTM layers. One GEMM multiplies the inputs of all time steps by their weights. Each time step then
// takes a matmul of the state, and one pass that applies the gates.
#include "kernels/recurrent.h"

#include <algorithm>
#include <utility>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrent.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using CellTag = hn::ScalableTag<float>;
using Lanes = hn::Vec<CellTag>;
constexpr int64_t kCellLanes = hn::MaxLanes(CellTag());

HWY_NOINLINE void load_part(const float* from, int64_t count, float* lanes) {
  std::fill(std::copy_n(from, count, lanes), lanes + kCellLanes, 0.0F);
}

/// A vector's worth of a layer's units, or what is left of them.
struct Units {
  int64_t first;
  int64_t hidden;

  HWY_INLINE Lanes load(const float* row, int64_t gate = 0) const {
    const float* from = row + gate * hidden + first;
    if (HWY_LIKELY(first + kCellLanes <= hidden)) return hn::LoadU(CellTag(), from);
    float lanes[kCellLanes];
    load_part(from, hidden - first, lanes);
    return hn::LoadU(CellTag(), lanes);
  }

  HWY_INLINE void store(Lanes values, float* row) const {
    if (HWY_LIKELY(first + kCellLanes <= hidden)) return hn::StoreU(values, CellTag(), row + first);
    float lanes[kCellLanes];
    hn::StoreU(values, CellTag(), lanes);
    std::copy_n(lanes, hidden - first, row + first);
  }

  HWY_INLINE Lanes sum(const float* a, const float* b, int64_t gate) const {
    return hn::Add(load(a, gate), load(b, gate));
  }
};

HWY_INLINE Lanes activate_cell(CellActivation activation, Lanes x) {
  const CellTag d;
  switch (activation) {
    case CellActivation::kTanh:
      return tanh(d, x);
    case CellActivation::kSigmoid:
      return sigmoid(d, x);
    case CellActivation::kHardSigmoid:
      return at_most(at_least(hn::MulAdd(x, hn::Set(d, 0.2F), hn::Set(d, 0.5F)), hn::Zero(d)), hn::Set(d, 1.0F));
    case CellActivation::kRelu:
      return at_least(x, hn::Zero(d));
    default:
      return x;
  }
}

// Each function below takes one member of the batch. `input` and `recurrent` are its input and its state, each times
// their weights, with `hidden` values for each gate.

void update_lstm(const Recurrence& layer, const float* input, const float* recurrent, float* state, float* cell_state) {
  const auto clip = hn::Set(CellTag(), layer.clip);
  for (Units units{0, layer.hidden}; units.first < layer.hidden; units.first += kCellLanes) {
    auto kept = units.load(cell_state);
    auto input_gate = units.sum(input, recurrent, 0);
    auto forget_gate = units.sum(input, recurrent, 1);
    auto output_gate = units.sum(input, recurrent, 2);
    if (layer.peepholes != nullptr) {
      input_gate = hn::MulAdd(kept, units.load(layer.peepholes, 0), input_gate);
      forget_gate = hn::MulAdd(kept, units.load(layer.peepholes, 1), forget_gate);
    }
    const auto fresh =
        hn::Mul(activate_cell(layer.gate, input_gate), activate_cell(layer.candidate, units.sum(input, recurrent, 3)));
    kept = at_most(at_least(hn::MulAdd(kept, activate_cell(layer.gate, forget_gate), fresh), hn::Neg(clip)), clip);
    if (layer.peepholes != nullptr) output_gate = hn::MulAdd(kept, units.load(layer.peepholes, 2), output_gate);
    units.store(kept, cell_state);
    units.store(hn::Mul(activate_cell(layer.gate, output_gate), activate_cell(layer.output, kept)), state);
  }
}

/// to = the reset gate times `values`
void apply_reset(const Recurrence& layer, const float* input, const float* recurrent, const float* values, float* to) {
  for (Units units{0, layer.hidden}; units.first < layer.hidden; units.first += kCellLanes) {
    units.store(hn::Mul(activate_cell(layer.gate, units.sum(input, recurrent, 0)), units.load(values)), to);
  }
}

/// A GRU, once the reset gate has done its part, or a plain cell.
void update_candidate(const Recurrence& layer, const float* input, const float* recurrent, float* state) {
  const bool is_gru = layer.cell != Cell::kPlain;
  for (Units units{0, layer.hidden}; units.first < layer.hidden; units.first += kCellLanes) {
    auto next = activate_cell(layer.candidate, units.sum(input, recurrent, is_gru ? 1 : 0));
    if (is_gru) {
      const auto update = activate_cell(layer.gate, units.sum(input, recurrent, 2));
      next = hn::MulAdd(update, units.load(state), hn::Mul(hn::Sub(hn::Set(CellTag(), 1.0F), update), next));
    }
    units.store(next, state);
  }
}

/// Adds one member's new state to `next`, for some of its units. `sums` has its state times the weights of each gate.
void add_gru_state(const GruLoop& loop, Range range, int64_t input, const float* sums, const float* state,
                   float* next) {
  const CellTag d;
  for (Units units{range.first, loop.hidden}; units.first < range.end(); units.first += kCellLanes) {
    const auto input_of = [&](int gate) HWY_ATTR { return units.load(loop.gates[gate].inputs + input); };
    const auto reset = sigmoid(d, hn::Add(input_of(0), units.load(sums, 0)));
    const auto update = sigmoid(d, hn::Add(input_of(2), units.load(sums, 2)));
    const auto candidate = tanh(d, hn::MulAdd(reset, units.load(sums, 1), input_of(1)));
    const auto blend = hn::MulAdd(update, units.load(state), hn::Mul(hn::Sub(hn::Set(d, 1.0F), update), candidate));
    units.store(hn::Add(units.load(next), blend), next);
  }
}

}  // namespace
}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(update_lstm);
HWY_EXPORT(apply_reset);
HWY_EXPORT(update_candidate);
HWY_EXPORT(add_gru_state);

/// Threads share units in groups of this many, which fill a cache line and the widest vector.
constexpr int64_t kUnitGroup = 16;

/// For a time step of that many multiplications.
int64_t threads_worth(const Context& context, int64_t multiplications) {
  constexpr int64_t kPerThread = 75'000;  // About a microsecond and a half.
  return std::clamp<int64_t>(multiplications / kPerThread, 1, std::max(context.threads, 1));
}

/// Some rows of a layer's weights.
Matrix rows_from(Matrix weights, int64_t first) {
  weights.first += first * weights.row_stride;
  if (weights.data != nullptr) weights.data += first * weights.row_stride;
  return weights;
}

/// One time step of a GruLoop, for some of its units. `sums` is [batch, gate, hidden].
void advance_gru(const Context& context, const GruLoop& loop, int64_t time_step, Range units, float* sums) {
  const int64_t hidden = loop.hidden;
  float* state = loop.history + time_step * loop.batch * hidden;
  float* out = sums + units.first;
  for (const GruLoop::Gate& gate : loop.gates) {
    matmul(context, {.m = loop.batch,
                     .n = units.count,
                     .k = hidden,
                     .a = Matrix::row_major(state, hidden),
                     .b = rows_from(gate.weights, units.first),
                     .out = std::exchange(out, out + hidden),
                     .out_stride = 3 * hidden,
                     .column_bias = gate.bias != nullptr ? gate.bias + units.first : nullptr});
  }
  parallel_ranges(context.threads, loop.batch, ceil_div(kStreamGrain, 3 * hidden), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      HWY_DYNAMIC_DISPATCH(add_gru_state)(loop, units, (time_step * loop.input_batch + i % loop.input_batch) * hidden,
                                          sums + 3 * i * hidden, state + i * hidden, state + (loop.batch + i) * hidden);
    }
  });
}

/// The threads that share the units of a time step, so that they meet once for all its gates. A GEMV of plain weights
/// gives the same sums however its rows are split, which other matmuls need not. With 256 units, two threads
/// take 1.1 ms where one takes 1.7.
int threads_for_units(const Context& context, const GruLoop& loop) {
  const auto is_plain_gemv = [&](const GruLoop::Gate& gate) {
    const Matmul problem{.m = loop.batch, .n = loop.hidden, .k = loop.hidden, .b = gate.weights};
    return (floats_of(gate.weights) != nullptr || fp16_of(gate.weights) != nullptr) &&
           choose_method(context.arithmetic, problem) == MatmulMethod::kGemv;
  };
  if (loop.hidden % kUnitGroup != 0 || !std::ranges::all_of(loop.gates, is_plain_gemv)) return 1;
  const int64_t threads = threads_worth(context, 3 * loop.batch * loop.hidden * loop.hidden);
  return static_cast<int>(std::min(threads, loop.hidden / kUnitGroup));
}

class TimeLoop {
 public:
  TimeLoop(const Context& context, const Recurrence& layer, float* scratch)
      : context_(context), layer_(layer), width_(gates_of(layer.cell) * layer.hidden), recurrent_(scratch) {}

  /// `input` is this time step's input times the input weights.
  void advance(const float* input, float* sequence) const {
    const int64_t hidden = layer_.hidden;
    const Matrix state = Matrix::row_major(layer_.state, layer_.row_stride);
    if (layer_.cell == Cell::kGru) {
      float* reset_state = recurrent_ + layer_.batch * width_;
      multiply_gates(state, 0, 1);
      multiply_gates(state, 2, 1);
      for_each_member([&](int64_t i) {
        HWY_DYNAMIC_DISPATCH(apply_reset)(layer_, input + i * width_, recurrent_ + i * width_,
                                          layer_.state + i * layer_.row_stride, reset_state + i * hidden);
      });
      multiply_gates(Matrix::row_major(reset_state, hidden), 1, 1);
    } else {
      multiply_gates(state, 0, gates_of(layer_.cell));
    }
    for_each_member([&](int64_t i) {
      const int64_t row = i * layer_.row_stride;
      finish(input + i * width_, recurrent_ + i * width_, row);
      if (sequence != nullptr) std::copy_n(layer_.state + row, hidden, sequence + row);
    });
  }

 private:
  void multiply_gates(const Matrix& state, int64_t first_gate, int64_t gates) const {
    const int64_t first = first_gate * layer_.hidden;
    Matmul problem{.m = layer_.batch,
                   .n = gates * layer_.hidden,
                   .k = layer_.hidden,
                   .a = state,
                   .b = rows_from(layer_.hidden_weights, first),
                   .out = recurrent_ + first,
                   .out_stride = width_};
    if (layer_.hidden_bias != nullptr) problem.column_bias = layer_.hidden_bias + first;
    matmul(context_, problem);
  }

  void finish(const float* input, float* recurrent, int64_t row) const {
    if (layer_.cell == Cell::kLstm) {
      return HWY_DYNAMIC_DISPATCH(update_lstm)(layer_, input, recurrent, layer_.state + row, layer_.cell_state + row);
    }
    if (layer_.cell == Cell::kGruResetAfter) {
      HWY_DYNAMIC_DISPATCH(apply_reset)(layer_, input, recurrent, recurrent + layer_.hidden, recurrent + layer_.hidden);
    }
    HWY_DYNAMIC_DISPATCH(update_candidate)(layer_, input, recurrent, layer_.state + row);
  }

  void for_each_member(FunctionRef<void(int64_t)> task) const {
    parallel_ranges(context_.threads, layer_.batch, ceil_div(kStreamGrain, width_), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(i);
    });
  }

  const Context& context_;
  const Recurrence& layer_;
  int64_t width_;
  float* recurrent_;
};

}  // namespace

void run_recurrent(const Context& context, std::span<const Recurrence> directions) {
  const Recurrence& sizes = directions.front();
  if (sizes.time_steps == 0 || sizes.batch == 0 || sizes.hidden == 0) return;
  const int64_t width = gates_of(sizes.cell) * sizes.hidden;
  const int64_t gates_size = checked_mul(sizes.batch, width);
  const int64_t room = checked_mul(sizes.time_steps + 2, gates_size);
  thread_local Buffer scratch;
  auto* inputs = reinterpret_cast<float*>(scratch.reserve(Shape{std::ssize(directions), room, sizeof(float)}.count()));
  for (int64_t i = 0; i < std::ssize(directions); ++i) {
    matmul(context, {.m = sizes.time_steps * sizes.batch,
                     .n = width,
                     .k = sizes.inputs,
                     .a = Matrix::row_major(directions[i].x, sizes.inputs),
                     .b = directions[i].input_weights,
                     .out = inputs + i * room,
                     .out_stride = width,
                     .column_bias = directions[i].input_bias});
  }

  // With a thread for each direction, the threads need not meet at every time step.
  const bool has_few_threads = threads_worth(context, gates_size * sizes.hidden) <= 3;
  parallel_for(has_few_threads ? context.threads : 1, std::ssize(directions), [&](int64_t i) {
    const Recurrence& layer = directions[i];
    const TimeLoop loop(context, layer, inputs + i * room + layer.time_steps * gates_size);
    for (int64_t t = 0; t < layer.time_steps; ++t) {
      loop.advance(inputs + i * room + (layer.reverse ? layer.time_steps - 1 - t : t) * gates_size,
                   layer.sequence != nullptr ? layer.sequence + t * layer.sequence_stride : nullptr);
    }
  });
}

void run_gru_loop(const Context& context, const GruLoop& loop) {
  if (loop.batch == 0 || loop.hidden == 0) return;
  thread_local Buffer scratch;
  auto* sums = scratch.reserve_for<float>(3 * loop.batch * loop.hidden);
  const int threads = threads_for_units(context, loop);
  const int64_t groups = loop.hidden / kUnitGroup;
  for (int64_t t = 0; t < loop.time_steps; ++t) {
    parallel_for(threads, threads, [&](int64_t part) {
      if (threads == 1) return advance_gru(context, loop, t, {0, loop.hidden}, sums);
      const int64_t first = groups * part / threads * kUnitGroup;
      advance_gru({1, context.arithmetic}, loop, t, {first, groups * (part + 1) / threads * kUnitGroup - first}, sums);
    });
  }
}

}  // namespace milrun::kernels
#endif
