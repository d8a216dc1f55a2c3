// The loop that coremltools writes for PyTorch's GRU.
#include "kernels/copy.h"
#include "kernels/recurrent.h"
#include "ops/matmul.h"

namespace milrun::ops {
namespace {

// gru_loop(history, time_steps, and an input, a weight and a bias for each gate) gives `history` after
// history[i + 1] += cell(inputs[i], history[i]) for each time step i. The inputs are [time, batch, hidden], and have
// been through their own weights already.
struct GruLoop {
  static constexpr std::string_view name = "gru_loop";
  static constexpr int since = kInternalOp;
  static constexpr unsigned kInput = kFloat | kData;
  static constexpr unsigned kGateWeight = kFloat | kStored | kWeight;
  static constexpr unsigned kGateBias = kFloat | kData | kOptional;
  static constexpr Param params[] = {
      {"history", kFloat | kStrided}, {"time_steps", kInt | kData},      {"reset_input", kInput},
      {"reset_weight", kGateWeight},  {"reset_bias", kGateBias},         {"candidate_input", kInput},
      {"candidate_bias", kGateBias},  {"candidate_weight", kGateWeight}, {"update_input", kInput},
      {"update_weight", kGateWeight}, {"update_bias", kGateBias}};

  struct GateParams {
    ParamName input;
    ParamName weight;
    ParamName bias;
  };

  static constexpr GateParams kGates[] = {{"reset_input", "reset_weight", "reset_bias"},
                                          {"candidate_input", "candidate_weight", "candidate_bias"},
                                          {"update_input", "update_weight", "update_bias"}};

  static Types infer(const Call& call) {
    const Shape& history = shape_of_rank(call, "history", 3, 3);
    const Shape& inputs = shape_of_rank(call, "reset_input", 3, 3);
    for (const GateParams& gate : kGates) {
      check_shape(call, gate.input, {inputs[0], inputs[1] == 1 ? 1 : history[1], history[2]});
      check_shape(call, gate.weight, {history[2], history[2]});
      check_shape(call, gate.bias, {history[2]});
    }
    return {call.type("history")};
  }

  static void run(const Call& call, Outputs out) {
    const Shape& history = out[0].shape;
    const Shape& inputs = call.shape("reset_input");
    kernels::GruLoop loop{.time_steps = call.integer("time_steps"),
                          .batch = history[1],
                          .input_batch = inputs[1],
                          .hidden = history[2],
                          .history = out[0].floats()};
    if (loop.time_steps > 0 && loop.time_steps > std::min(inputs[0], history[0] - 1)) {
      fail("an index is out of range: it takes {} time steps, with {} inputs and room for {} states", loop.time_steps,
           inputs[0], history[0]);
    }
    for (size_t i = 0; i < loop.gates.size(); ++i) {
      loop.gates.at(i) = {.inputs = call.tensor(kGates[i].input).floats(),
                          .weights = matrix_of(call.tensor(kGates[i].weight), 0, loop.hidden, 1),
                          .bias = floats_or_null(call, kGates[i].bias)};
    }
    kernels::copy(call.context(), call.tensor("history"), out[0]);
    kernels::run_gru_loop(call.context(), loop);
  }

  static double flops(const Call& call, Operands results) {
    return 6 * static_cast<double>(call.shape("reset_input").count()) * static_cast<double>(results[0].shape[2]);
  }

  static constexpr Properties properties = {
      .traits = kCostly, .flops = flops, .regions = needs_everything, .bound = unbounded};
};

}  // namespace

Family gru_loop_ops() { return family<GruLoop>(); }

}  // namespace milrun::ops
