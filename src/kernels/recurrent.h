#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include "kernels/context.h"
#include "kernels/matmul.h"

namespace milrun::kernels {

enum class Cell : std::uint8_t {
  kPlain,
  kGru,            ///< Gates: reset, candidate, update. The reset gate scales the state before its matmul.
  kGruResetAfter,  ///< The reset gate scales the matmul's result, bias included.
  kLstm,           ///< Gates: input, forget, output, candidate.
};

constexpr int64_t gates_of(Cell cell) {
  if (cell == Cell::kPlain) return 1;
  return cell == Cell::kLstm ? 4 : 3;
}

enum class CellActivation : std::uint8_t { kTanh, kSigmoid, kHardSigmoid, kRelu, kLinear };

/// One direction of a recurrent layer.
struct Recurrence {
  Cell cell = Cell::kPlain;
  int64_t time_steps = 0;
  int64_t batch = 0;
  int64_t inputs = 0;
  int64_t hidden = 0;
  const float* x = nullptr;  ///< [time_steps, batch, inputs]
  bool reverse = false;      ///< Whether to start at the last time step of `x`.

  // The weights have `hidden` rows for each gate. The biases and the peepholes may be null.
  Matrix input_weights;
  Matrix hidden_weights;
  const float* input_bias = nullptr;
  const float* hidden_bias = nullptr;
  const float* peepholes = nullptr;  ///< For an LSTM's first three gates.

  CellActivation gate = CellActivation::kSigmoid;
  CellActivation candidate = CellActivation::kTanh;     ///< The only one of a plain cell.
  CellActivation output = CellActivation::kTanh;        ///< Of an LSTM's cell state.
  float clip = std::numeric_limits<float>::infinity();  ///< Of an LSTM's cell state.

  // The states are updated in place. Each has a row for each member of the batch, `row_stride` apart.
  float* state = nullptr;
  float* cell_state = nullptr;
  int64_t row_stride = 0;
  /// May be null. The state after each time step is copied here, the next one `sequence_stride` further on.
  float* sequence = nullptr;
  int64_t sequence_stride = 0;
};

/// Takes the one or two directions of a layer, which have the same sizes.
void run_recurrent(const Context& context, std::span<const Recurrence> directions);

/// A GRU whose reset gate scales the matmul's result, and whose gates each have their own matrix of weights.
struct GruLoop {
  struct Gate {
    const float* inputs = nullptr;  ///< [time_steps, input_batch, hidden], already times their weights.
    Matrix weights;
    const float* bias = nullptr;  ///< May be null.
  };

  int64_t time_steps = 0;
  int64_t batch = 0;
  int64_t input_batch = 0;  ///< `batch`, or 1.
  int64_t hidden = 0;
  std::array<Gate, 3> gates;  ///< Reset, candidate and update.
  /// [time_steps + 1, batch, hidden]. Each time step reads one state, and adds its result to the next.
  float* history = nullptr;
};

void run_gru_loop(const Context& context, const GruLoop& loop);

}  // namespace milrun::kernels
