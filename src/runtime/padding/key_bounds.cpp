#include "runtime/padding/key_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/attention.h"
#include "kernels/decode.h"
#include "ops/axes.h"
#include "ops/slice.h"
#include "ops/state_window.h"

namespace milrun::runtime {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// The larger, or NaN if either is.
double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }

double length_of(std::span<const float> values) {
  const int64_t count = std::ssize(values);
  return std::sqrt(kernels::max_squared_norm(values.data(), 1, count, count));
}

double largest_of(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0,
                         [](double top, float value) { return larger(top, std::abs(value)); });
}

bool is_constant(const ops::Call& call, ops::Key key) { return !call.has(key) || call.tensor(key).constant != nullptr; }

/// Whether the step gives gamma * u + beta along that axis, where the squares of u sum to at most the axis's size.
bool is_norm_along(const Step& step, const ops::Call& call, int axis) {
  return (step.op->kind == "layer_norm" || step.op->kind == "rms_norm") && is_constant(call, "gamma") &&
         is_constant(call, "beta") && call.number("epsilon", 0) >= 0 &&
         ops::axes_of(call, call.shape("x").rank()) == kernels::Axes(1U << axis);
}

/// The axis of a dense source whose lines of `length` elements are the view's along `axis`; -1 if there is none.
int source_axis(const TensorRef& view, int axis, const Shape& source, int64_t length) {
  const Shape strides = dense_strides(source);
  const int64_t step = view.strides[axis];
  int found = 0;
  while (found < source.rank() && (strides[found] != step || source[found] == 1)) ++found;
  if (found == source.rank() || source[found] % length != 0) return -1;
  // A line must start at a multiple of its length, whatever the other indices are.
  int64_t start = ops::window_start(view) % (step * length);
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis) start += (view.shape[other] - 1) * (std::abs(view.strides[other]) % (step * length));
    if (view.strides[other] < 0) return -1;
  }
  return start < step ? found : -1;
}

}  // namespace

const Step* KeyBounds::late_producer(ir::ValueId id) const {
  const int position = outline_.producers[id];
  return position < 0 || outline_.entries[position].is_early ? nullptr : &outline_.plan.body.steps[position];
}

double KeyBounds::of_lines(ir::ValueId id, Part part, int axis, int64_t length) {
  double gain = 1;
  while (const Step* step = late_producer(id)) {
    const ops::Call call(step->binding, table_, {});
    const ir::ValueId source = step->binding.operands[0];
    const Shape& shape = table_[source].shape;
    if (is_norm_along(*step, call, axis)) {
      const double gamma = call.has("gamma") ? largest_of(call.floats("gamma")) : 1;
      return gain * (gamma * std::sqrt(shape[axis]) + length_of(call.floats("beta")));
    }
    if (call.has("weight")) return gain * of_product(outline_.producers[id], part, axis, length);
    if (step->op->kind == "rotary" && axis == part.rank() - 1 && length == shape.back()) {
      gain *= gain_of_rotation(call, length);
      part = project(part, shape);
      axis = shape.rank() - 1;
    } else if (step->binding.def->view != nullptr && call.has("x")) {
      const std::optional<TensorRef> view =
          view_of_dense(*step, table_, std::ranges::find(step->op->outputs, id) - step->op->outputs.begin());
      axis = view ? source_axis(*view, axis, shape, length) : -1;
      if (axis < 0) break;
      part = source_of(part, *view, shape);
    } else {
      break;
    }
    id = source;
  }
  return kUnbounded;
}

// Column j is w_j . (gamma * u + beta) + bias_j, so it is at most |w_j * gamma| |u| + |w_j . beta + bias_j|.
double KeyBounds::of_product(int position, const Part& part, int axis, int64_t length) {
  const Step& step = outline_.plan.body.steps[position];
  const ops::Call call(step.binding, table_, {});
  const ops::Operand& x = call.tensor("x");
  const Constant* weight = call.tensor("weight").constant;
  const Step* norm = late_producer(step.op->arg("x"));
  const bool is_conv = step.op->kind.ends_with("conv");
  if ((!is_conv && !is_one_of(*step.op, {"fused_linear", "linear"})) || axis != (is_conv ? 1 : x.rank() - 1) ||
      norm == nullptr || weight == nullptr || weight->shape.count(1, weight->shape.rank()) != x.shape[axis] ||
      weight->shape[1] != x.shape[axis] || !is_constant(call, "bias") || call.has("addend") || call.has("gate") ||
      call.integer("activation", 0) != 0) {
    return kUnbounded;
  }
  const ops::Call norm_call(norm->binding, table_, {});
  if (!is_norm_along(*norm, norm_call, axis)) return kUnbounded;
  const int64_t first = part.begin[axis] / length * length;
  const int64_t last = round_up(part.end[axis], length);
  const auto [known, is_new] = products_.try_emplace({position, first, last, length}, kUnbounded);
  if (is_new) {
    const std::span<const float> gamma = norm_call.floats("gamma");
    const std::span<const float> beta = norm_call.floats("beta");
    const std::span<const float> bias = call.floats("bias");
    std::vector<float> row(x.shape[axis]);
    double top = 0;
    double squares = 0;
    for (int64_t column = first; column < last; ++column) {
      kernels::decode_floats(*weight, column * std::ssize(row), std::ssize(row), row.data());
      // A convolution's padding leaves the bias alone, so the two shifts must not cancel.
      const double shift = std::abs(std::transform_reduce(beta.begin(), beta.end(), row.begin(), 0.0F)) +
                           (bias.empty() ? 0 : std::abs(bias[column]));
      std::transform(gamma.begin(), gamma.end(), row.begin(), row.begin(), std::multiplies());
      squares += std::pow(length_of(row) * std::sqrt(row.size()) + shift, 2);
      if ((column + 1) % length == 0) top = larger(top, std::exchange(squares, 0));
    }
    known->second = std::sqrt(top);
  }
  return known->second * std::abs(call.number("factor", 1));
}

// A pair of elements is multiplied by the matrix [[c1, -s1], [s2, c2]]. Gershgorin's theorem bounds its Gram matrix.
double KeyBounds::gain_of_rotation(const ops::Call& call, int64_t length) {
  const ops::Operand& cos = call.tensor("cos");
  const ops::Operand& sin = call.tensor("sin");
  if (cos.data == nullptr || sin.data == nullptr || cos.shape != sin.shape) return kUnbounded;
  const auto [known, is_new] = gains_.try_emplace({&cos, &sin}, 0);
  if (!is_new) return known->second;
  const Shape rows = cos.shape.slice(0, cos.rank() - 1);
  const int64_t second = cos.shape.back() - length / 2;
  std::vector<float> tops(length / 2);
  Shape index = Shape::filled(rows.rank(), 0);
  do {
    const float* c = cos.floats() + offset_of(index, cos.strides);
    const float* s = sin.floats() + offset_of(index, sin.strides);
    for (int64_t i = 0, j = second; i < length / 2; ++i, ++j) {
      const float top =
          std::max(c[i] * c[i] + s[j] * s[j], s[i] * s[i] + c[j] * c[j]) + std::abs(c[j] * s[j] - c[i] * s[i]);
      tops[i] = std::max(tops[i], top);
    }
  } while (next_index(index, rows));
  return known->second = std::sqrt(largest_of(tops));
}

/// The most that the weights of one slot add up to.
double KeyBounds::gain_of_weights(const ops::Operand& weights) {
  if (weights.data == nullptr) return kUnbounded;
  const auto [known, is_new] = gains_.try_emplace({&weights, nullptr}, 0);
  if (!is_new) return known->second;
  std::vector<float> sums(weights.shape[1]);
  for (int64_t row = 0; row < weights.shape[0]; ++row) {
    std::transform(sums.begin(), sums.end(), weights.floats() + row * weights.shape[1], sums.begin(),
                   [](float sum, float weight) { return sum + std::abs(weight); });
  }
  return known->second = largest_of(sums);
}

double KeyBounds::of_skipped_writes(ir::ValueId state, int position) {
  const Shape& shape = table_[state].shape;
  double slack = 0;
  for (const int writer : outline_.writers) {
    const Step& step = outline_.plan.body.steps[writer];
    if (writer > position || step.binding.operands[0] != state) continue;
    const ops::Call call(step.binding, table_, {});
    const std::string& kind = step.op->kind;
    const auto of_rows = [&](const ops::Operand& rows) {
      const auto id = static_cast<ir::ValueId>(&rows - table_);
      return of_lines(id, Part::whole(rows.shape), rows.rank() - 1, shape.back());
    };
    if (kind == "scale_state_rows") {
      const bool may_grow = call.tensor("factors").data == nullptr || !(largest_of(call.floats("factors")) <= 1);
      if (may_grow) return kUnbounded;
    } else if (kind == "add_to_state_slots" && call.ints("perm")[0] == shape.rank() - 2) {
      slack += gain_of_weights(call.tensor("weights")) * of_rows(call.tensor("values"));
    } else if (kind == "write_state_slice") {
      const TensorRef target = ops::update_target(call, TensorRef::dense(DType::kFp32, shape, nullptr));
      if (target.rank() == 0 || target.shape.back() != shape.back() || target.strides.back() != 1) return kUnbounded;
      slack = larger(slack, of_rows(call.tensor("update")));
    } else if (kind == "write_state") {
      slack = of_rows(call.tensor("data"));
    } else {
      return kUnbounded;
    }
  }
  return slack;
}

}  // namespace milrun::runtime
