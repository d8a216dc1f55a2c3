// The recurrent layers. A reverse layer gives its sequence in the order it works, last time step first; the backward
// half of a bidirectional one lines up with the input.
#include "kernels/recurrent.h"

#include "kernels/copy.h"
#include "ops/matmul.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

using kernels::Cell;
using kernels::CellActivation;
using kernels::Recurrence;

constexpr unsigned kWeights = kFloat | kStored | kWeight;

enum Direction : std::uint8_t { kForward, kReverse, kBidirectional };

/// The names of one direction's operands.
struct DirectionParams {
  ParamName input_weights;
  ParamName hidden_weights;
  ParamName bias;
  ParamName peepholes;
};

constexpr DirectionParams kDirectionParams[] = {{"weight_ih", "weight_hh", "bias", "peephole"},
                                                {"weight_ih_back", "weight_hh_back", "bias_back", "peephole_back"}};

CellActivation activation_of(const Call& call, ParamName param, CellActivation fallback) {
  using enum CellActivation;
  constexpr CellActivation kNamed[] = {kTanh, kTanh, kSigmoid, kHardSigmoid, kHardSigmoid, kRelu, kLinear};
  if (!call.has(param)) return fallback;
  return kNamed[call.choice(param,
                            {"tanh", "scaled_tanh", "sigmoid", "hard_sigmoid", "sigmoid_hard", "relu", "linear"})];
}

/// Rows past the batch are ignored: converted PyTorch models with packed sequences have them.
void check_initial_state(const Call& call, ParamName param, Shape expected) {
  expected[0] = std::max(expected[0], shape_of_rank(call, param, 2, 2)[0]);
  check_shape(call, param, expected);
}

/// The sizes and the settings, without any elements.
Recurrence describe(const Call& call, Cell cell) {
  const Shape& x = shape_of_rank(call, "x", 3, 3);
  Recurrence layer{call.flag("reset_after") ? Cell::kGruResetAfter : cell, x[0], x[1], x[2],
                   shape_of_rank(call, "weight_hh", 2, 2)[1]};
  layer.gate = activation_of(call, "recurrent_activation", layer.gate);
  layer.output = activation_of(call, "activation", layer.output);
  layer.candidate = cell == Cell::kLstm ? activation_of(call, "cell_activation", layer.candidate) : layer.output;
  if (call.has("clip")) layer.clip = static_cast<float>(call.number("clip"));
  if (!(layer.clip >= 0)) fail("'clip' is {}; expected no negative number", layer.clip);
  return layer;
}

template <Cell kCell>
struct Recurrent {
  static int direction_of(const Call& call) {
    return kCell == Cell::kLstm ? call.choice("direction", {"forward", "reverse", "bidirectional"})
                                : call.choice("direction", {"forward", "reverse"});
  }

  static Types infer(const Call& call) {
    const Recurrence layer = describe(call, kCell);
    const int directions = direction_of(call) == kBidirectional ? 2 : 1;
    const int64_t width = checked_mul(gates_of(kCell), layer.hidden);
    for (const DirectionParams& params : std::span(kDirectionParams, directions)) {
      if (!call.has(params.input_weights) || !call.has(params.hidden_weights)) {
        fail("a bidirectional layer needs '{}' and '{}'", params.input_weights.text, params.hidden_weights.text);
      }
      check_shape(call, params.input_weights, {width, layer.inputs});
      check_shape(call, params.hidden_weights, {width, layer.hidden});
      check_shape(call, params.bias, {width});
      check_shape(call, params.peepholes, {3 * layer.hidden});
    }
    check_shape(call, "input_bias", {width});
    const TensorType state{call.type("x").dtype, {layer.batch, directions * layer.hidden}};
    check_initial_state(call, "initial_h", state.shape);
    if (kCell == Cell::kLstm) check_initial_state(call, "initial_c", state.shape);
    Types types(kCell == Cell::kLstm ? 3 : 2, state);
    types[0].shape.insert(0, call.flag("output_sequence") ? layer.time_steps : 1);
    return types;
  }

  static void run(const Call& call, Outputs out) {
    const int direction = direction_of(call);
    const bool keeps_sequence = call.flag("output_sequence");
    const int64_t state_size = out[1].count();
    kernels::copy(call.context(), narrowed(call.tensor("initial_h"), 0, 0, out[1].shape[0]), out[1]);
    if (kCell == Cell::kLstm)
      kernels::copy(call.context(), narrowed(call.tensor("initial_c"), 0, 0, out[2].shape[0]), out[2]);
    std::array<Recurrence, 2> layers;
    const int64_t directions = direction == kBidirectional ? 2 : 1;
    for (int64_t half = 0; half < directions; ++half) {
      Recurrence& layer = layers.at(half) = describe(call, kCell);
      layer.x = call.tensor("x").floats();
      layer.input_bias = floats_or_null(call, "input_bias");
      layer.row_stride = out[1].shape[1];
      const DirectionParams& params = kDirectionParams[half];
      layer.reverse = direction == kReverse || half == 1;
      layer.input_weights = matrix_of(call.tensor(params.input_weights), 0, layer.inputs, 1);
      layer.hidden_weights = matrix_of(call.tensor(params.hidden_weights), 0, layer.hidden, 1);
      layer.hidden_bias = floats_or_null(call, params.bias);
      layer.peepholes = floats_or_null(call, params.peepholes);
      layer.state = out[1].floats() + half * layer.hidden;
      if (kCell == Cell::kLstm) layer.cell_state = out[2].floats() + half * layer.hidden;
      if (keeps_sequence && layer.time_steps > 0) {
        layer.sequence = out[0].floats() + half * ((layer.time_steps - 1) * state_size + layer.hidden);
        layer.sequence_stride = half == 0 ? state_size : -state_size;
      }
    }
    kernels::run_recurrent(call.context(), std::span(layers).first(directions));
    if (!keeps_sequence) std::copy_n(out[1].floats(), state_size, out[0].floats());
  }

  /// Each time step multiplies its input and its hidden state by the weights of every gate.
  static double flops(const Call& call, Operands results) {
    const auto inputs = static_cast<double>(call.shape("x").back() + call.shape("weight_hh").back());
    return 2 * inputs * gates_of(kCell) * static_cast<double>(call.shape("x")[0] * results[1].count());
  }

  static constexpr Properties properties = {.traits = kCostly,
                                            .flops = flops,
                                            .regions = needs_everything,
                                            .bound = kCell == Cell::kPlain ? unbounded : keeps_finite};
};

template <class... More>
constexpr std::array<Param, 8 + sizeof...(More)> rnn_params_and(More... more) {
  return {{{"x", kFloat | kData},
           {"initial_h", kFloat | kStrided},
           {"weight_ih", kWeights},
           {"weight_hh", kWeights},
           {"bias", kFloat | kData | kOptional},
           {"direction", kString | kOptional},
           {"output_sequence", kBool, false},
           {"activation", kString | kOptional},
           more...}};
}

constexpr Param kGateActivation{"recurrent_activation", kString | kOptional};

// rnn(x, initial_h, weight_ih, weight_hh, bias = 0, direction = "forward", output_sequence = false,
//     activation = "tanh")
struct Rnn : Recurrent<Cell::kPlain> {
  static constexpr std::string_view name = "rnn";
  static constexpr auto params = rnn_params_and();
};

// gru(as rnn, recurrent_activation = "sigmoid", reset_after = false, input_bias = 0)
struct Gru : Recurrent<Cell::kGru> {
  static constexpr std::string_view name = "gru";
  static constexpr auto params = rnn_params_and(kGateActivation, Param{"reset_after", kBool, false},
                                                Param{"input_bias", kFloat | kData | kOptional});
};

// lstm(as rnn, initial_c, recurrent_activation = "sigmoid", cell_activation = "tanh", clip = none, peephole = 0,
//      and the backward half's weights)
struct Lstm : Recurrent<Cell::kLstm> {
  static constexpr std::string_view name = "lstm";
  static constexpr auto params = rnn_params_and(
      Param{"initial_c", kFloat | kStrided}, kGateActivation, Param{"cell_activation", kString | kOptional},
      Param{"clip", kFloat | kOptional}, Param{"peephole", kFloat | kData | kOptional},
      Param{"weight_ih_back", kWeights | kOptional}, Param{"weight_hh_back", kWeights | kOptional},
      Param{"bias_back", kFloat | kData | kOptional}, Param{"peephole_back", kFloat | kData | kOptional});
};

}  // namespace

Family recurrent_ops() { return family<Rnn, Gru, Lstm>(); }

}  // namespace milrun::ops
