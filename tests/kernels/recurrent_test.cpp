#include "kernels/recurrent.h"

#include <algorithm>
#include <cmath>

#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;
using Doubles = std::vector<double>;

double activate(CellActivation activation, double x) {
  if (activation == CellActivation::kTanh) return std::tanh(x);
  if (activation == CellActivation::kSigmoid) return 1 / (1 + std::exp(-x));
  if (activation == CellActivation::kHardSigmoid) return std::clamp(0.2 * x + 0.5, 0.0, 1.0);
  return activation == CellActivation::kRelu && x < 0 ? 0 : x;
}

template <class T>
double affine(const Matrix& weights, const float* bias, int64_t row, const T* values) {
  double sum = bias != nullptr ? bias[row] : 0;
  for (int64_t k = 0; k < weights.row_stride; ++k)
    sum += double{weights.data[row * weights.row_stride + k]} * values[k];
  return sum;
}

void advance(const Recurrence& layer, const float* x, double* state, double* cell_state) {
  const int64_t n = layer.hidden;
  const Doubles old(state, state + n);
  const auto input = [&](int64_t row) { return affine(layer.input_weights, layer.input_bias, row, x); };
  const auto recurrent = [&](int64_t row, const Doubles& h) {
    return affine(layer.hidden_weights, layer.hidden_bias, row, h.data());
  };
  const auto both = [&](int64_t row) { return input(row) + recurrent(row, old); };
  const auto gate = [&](int64_t row) {
    const bool peeps = layer.cell == Cell::kLstm && layer.peepholes != nullptr;
    return activate(layer.gate, both(row) + (peeps ? layer.peepholes[row] * cell_state[row % n] : 0));
  };
  Doubles reset(n);
  for (int64_t j = 0; j < n; ++j) reset[j] = gate(j) * old[j];
  for (int64_t j = 0; j < n; ++j) {
    if (layer.cell == Cell::kPlain) {
      state[j] = activate(layer.candidate, both(j));
    } else if (layer.cell == Cell::kLstm) {
      cell_state[j] = std::clamp<double>(
          gate(n + j) * cell_state[j] + gate(j) * activate(layer.candidate, both(3 * n + j)), -layer.clip, layer.clip);
      state[j] = gate(2 * n + j) * activate(layer.output, cell_state[j]);
    } else {
      const double past = layer.cell == Cell::kGru ? recurrent(n + j, reset) : gate(j) * recurrent(n + j, old);
      state[j] = (1 - gate(2 * n + j)) * activate(layer.candidate, input(n + j) + past) + gate(2 * n + j) * old[j];
    }
  }
}

TEST(Recurrent, MatchesTheDefinition) {
  test::check_property([](Trial& trial) {
    using enum CellActivation;
    Recurrence layer{Trial::one_of({Cell::kPlain, Cell::kGru, Cell::kGruResetAfter, Cell::kLstm}), Trial::between(0, 4),
                     Trial::between(0, 3), Trial::between(1, 9), Trial::between(1, 35)};
    const int64_t width = gates_of(layer.cell) * layer.hidden;
    std::vector<float> x = trial.normal(layer.time_steps * layer.batch * layer.inputs);
    if (!x.empty() && Trial::between(0, 3) == 0) x[Trial::between(0, std::ssize(x) - 1)] = NAN;
    const auto input_weights = trial.normal(width * layer.inputs, 0.3F);
    const auto hidden_weights = trial.normal(width * layer.hidden, 0.15F);
    const auto vectors = trial.normal(3 * width, 0.5F);
    layer.x = x.data();
    layer.reverse = Trial::flip();
    layer.input_weights = Matrix::row_major(input_weights.data(), layer.inputs);
    layer.hidden_weights = Matrix::row_major(hidden_weights.data(), layer.hidden);
    if (Trial::flip()) layer.input_bias = vectors.data();
    if (Trial::flip()) layer.hidden_bias = vectors.data() + width;
    if (Trial::flip()) layer.peepholes = vectors.data() + 2 * width;
    if (Trial::flip()) layer.clip = 0.4F;
    layer.gate = Trial::one_of({kSigmoid, kHardSigmoid, kTanh});
    layer.candidate = Trial::one_of({kTanh, kRelu, kLinear, kSigmoid});
    layer.output = Trial::one_of({kTanh, kRelu, kLinear, kHardSigmoid});
    layer.row_stride = layer.hidden + Trial::between(0, 2);
    const int64_t size = layer.batch * layer.row_stride;
    layer.sequence_stride = size;

    // The state, the cell state and the sequence lie one after another, so that a stray write shows.
    const std::vector<float> initial = trial.normal((2 + layer.time_steps) * size);
    Doubles expected(initial.begin(), initial.end());
    for (int64_t t = 0; t < layer.time_steps; ++t) {
      for (int64_t i = 0; i < layer.batch; ++i) {
        double* state = expected.data() + i * layer.row_stride;
        advance(layer, x.data() + ((layer.reverse ? layer.time_steps - 1 - t : t) * layer.batch + i) * layer.inputs,
                state, state + size);
        std::copy_n(state, layer.hidden, state + (2 + t) * size);
      }
    }
    test::on_every_target([&](const Context& context) {
      std::vector<float> got = initial;
      layer.state = got.data();
      layer.cell_state = got.data() + size;
      layer.sequence = got.data() + 2 * size;
      run_recurrent(context, {&layer, 1});
      test::require_close(got, expected, 1e-4, 1e-4);
    });
  });
}

TEST(Recurrent, AGruLoopMatchesTheDefinition) {
  test::check_property([](Trial& trial) {
    // Threads share the units of the largest.
    GruLoop loop{.time_steps = Trial::between(0, 3),
                 .batch = Trial::between(0, 6),
                 .hidden = Trial::one_of<int64_t>({Trial::between(1, 35), 176})};
    loop.input_batch = Trial::flip() ? loop.batch : 1;
    const int64_t n = loop.hidden;
    const int64_t input_size = loop.time_steps * loop.input_batch * n;
    const auto inputs = trial.normal(3 * input_size);
    const auto weights = trial.normal(3 * n * n, 0.1F);
    const auto biases = trial.normal(3 * n);
    for (int64_t i = 0; i < 3; ++i) {
      loop.gates.at(i) = {inputs.data() + i * input_size, Matrix::row_major(&weights[i * n * n], n),
                          Trial::flip() ? &biases[i * n] : nullptr};
    }
    const std::vector<float> initial = trial.normal((loop.time_steps + 2) * loop.batch * n);
    Doubles expected(initial.begin(), initial.end());
    for (int64_t row = 0; row < loop.time_steps * loop.batch; ++row) {
      const int64_t input_row = loop.input_batch == 1 ? row / loop.batch : row;
      for (int64_t j = 0; j < n; ++j) {
        const auto input = [&](int i) { return loop.gates.at(i).inputs[input_row * n + j]; };
        const auto past = [&](int i) {
          return affine(loop.gates.at(i).weights, loop.gates.at(i).bias, j, &expected[row * n]);
        };
        const auto gate = [&](int i) { return activate(CellActivation::kSigmoid, input(i) + past(i)); };
        expected[(row + loop.batch) * n + j] +=
            (1 - gate(2)) * std::tanh(input(1) + gate(0) * past(1)) + gate(2) * expected[row * n + j];
      }
    }
    test::on_every_target([&](const Context& context) {
      const auto run = [&](int threads) {
        std::vector<float> history = initial;
        loop.history = history.data();
        run_gru_loop({threads, context.arithmetic}, loop);
        return history;
      };
      const std::vector<float> got = run(context.threads);
      test::require_close(got, expected, 1e-4, 1e-4);
      test::require(got == run(1), "the thread count makes no difference");
    });
  });
}

}  // namespace
}  // namespace milrun::kernels
