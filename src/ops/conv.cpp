// conv and conv_transpose.
#include "ops/conv.h"

#include "ops/epilogue.h"
#include "ops/matmul.h"
#include "ops/window_pads.h"

namespace milrun::ops {
namespace {

/// An optional operand with `count` integers of at least `least`; empty if it was left out.
std::span<const int32_t> per_axis(const Call& call, ParamName param, int count, int least) {
  const std::span<const int32_t> values = call.ints(param);
  if (call.has(param) && std::ssize(values) != count)
    fail("'{}' has {} values; expected {}", param.text, values.size(), count);
  for (const int32_t value : values) {
    if (value < least) fail("'{}' has the value {}; expected {} or more", param.text, value, least);
  }
  return values;
}

void set_channels(const Call& call, bool transposed, kernels::Convolution& conv) {
  const Shape x = in_mil_order(call, call.shape("x"));
  const Shape& weight = call.shape("weight");
  if (x.rank() < 3 || x.rank() > 5 || weight.rank() != x.rank())
    fail("x is {} and the weight is {}; both must have the same rank, from 3 to 5", x, weight);
  conv.batch = x[0];
  conv.groups = call.integer("groups");
  if (conv.groups < 1 || weight[0] % conv.groups != 0)
    fail("the weight {} cannot be split into {} groups", weight, conv.groups);
  conv.inputs = transposed ? weight[0] / conv.groups : weight[1];
  conv.outputs = transposed ? weight[1] : weight[0] / conv.groups;
  if (x[1] != checked_mul(conv.inputs, conv.groups))
    fail("x {} has {} channels; the weight {} in {} groups takes {}", x, x[1], weight, conv.groups,
         conv.inputs * conv.groups);
  check_bias(call, checked_mul(conv.outputs, conv.groups));
}

}  // namespace

kernels::Convolution convolution_of(const Call& call, bool transposed) {
  kernels::Convolution conv;
  set_channels(call, transposed, conv);
  const Shape x = in_mil_order(call, call.shape("x"));
  const int dims = x.rank() - 2;
  const PadType pad_type = pad_type_of(call);
  const auto strides = per_axis(call, "strides", dims, 1);
  const auto dilations = per_axis(call, "dilations", dims, 1);
  const auto pads = pad_type == PadType::kCustom ? per_axis(call, "pad", 2 * dims, 0) : std::span<const int32_t>();
  const auto output_shape = per_axis(call, "output_shape", dims + 2, 0);
  for (size_t i = 0; i < static_cast<size_t>(dims); ++i) {
    kernels::ConvAxis& axis = conv.axes.at(3 - dims + i);
    axis = {x[2 + i],
            0,
            call.shape("weight")[2 + i],
            strides.empty() ? 1 : strides[i],
            dilations.empty() ? 1 : dilations[i],
            pads.empty() ? 0 : pads[2 * i]};
    if (axis.taps == 0) fail("the weight {} is empty", call.shape("weight"));
    const int64_t span = checked_add(checked_mul(axis.taps - 1, axis.dilation), 1);
    const int64_t border = axis.pad + (pads.empty() ? 0 : pads[2 * i + 1]);
    if (!output_shape.empty()) {
      axis.output = output_shape[2 + i];
    } else if (is_same(pad_type)) {
      axis.output = transposed ? checked_mul(axis.input, axis.stride) : ceil_div(axis.input, axis.stride);
    } else if (transposed) {
      axis.output = checked_add(checked_mul(axis.input - 1, axis.stride), span - border);
    } else {
      axis.output = axis.input + border < span ? -1 : (axis.input + border - span) / axis.stride + 1;
    }
    if (axis.output < 0)
      fail("x {} is too small for a kernel that spans {} along axis {}, with {} of padding", x, span, 2 + i, border);
    if (is_same(pad_type)) {
      const auto [coarse, fine] = transposed ? std::pair(axis.input, axis.output) : std::pair(axis.output, axis.input);
      axis.pad = same_pads(pad_type, fine, coarse, span, axis.stride).before;
    }
  }
  conv.x = call.tensor("x").floats();
  conv.x_stride = x[1];
  conv.grid = grid_of_x(call);
  conv.weight = matrix_of(call.tensor("weight"), 0, 0, 1);
  conv.bias = floats_or_null(call, "bias");
  conv.method = call.method<kernels::ConvMethod>();
  return conv;
}

TensorType convolution_result(const Call& call, const kernels::Convolution& conv) {
  TensorType result{call.type("x").dtype, {conv.batch, conv.groups * conv.outputs}};
  for (int axis = 5 - call.shape("x").rank(); axis < 3; ++axis) result.shape.push_back(conv.axes.at(axis).output);
  return {result.dtype, in_own_order(call, result.shape)};
}

// The op runs unchanged on an input that is shorter by whole strides. It then pads the new ends with zeros, and gives
// wrong values near them, so the input keeps enough that those values are not wanted.
void conv_regions(const RegionQuery& query) {
  const Shape& x = query.call.shape("x");
  const kernels::Convolution conv = convolution_of(query.call, false);
  if (x.count() == 0 || convolution_result(query.call, conv).shape != query.result().shape) return;
  const Box& wanted = query.wanted();
  Box read = Box::whole(x).set(0, wanted.begin[0], wanted.end[0]);
  Box result = Box::whole(query.result().shape).set(0, wanted.begin[0], wanted.end[0]);
  const int end = has_channels_last(query.call) ? x.rank() - 1 : x.rank();
  for (int axis = end - (x.rank() - 2); axis < end; ++axis) {
    const auto& [input, output, taps, stride, dilation, pad] = conv.axes.at(axis + 3 - end);
    const int64_t first = wanted.begin[axis] * stride - pad;
    const int64_t last = (wanted.end[axis] - 1) * stride - pad + (taps - 1) * dilation;
    if (first >= input || last < 0) continue;
    const int64_t before = std::max<int64_t>(first, 0) / stride;
    const int64_t after = std::min(std::max<int64_t>(input - 1 - last, 0) / stride, output - wanted.end[axis]);
    read.set(axis, before * stride, input - after * stride);
    result.set(axis, before, output - after);
  }
  query.compute(result);
  query.need("x", read);
  need_epilogue_operands(query);
}

namespace {

// conv(x, weight, bias = 0, strides = 1, pad_type = "valid", pad = 0, dilations = 1, groups = 1)
// conv_transpose(the same, output_shape)
template <bool kTransposed>
struct Conv {
  static constexpr std::string_view name = kTransposed ? "conv_transpose" : "conv";
  static constexpr auto all_params = conv_params_and(kData, kOutputShape);
  static constexpr std::span<const Param> params{all_params.data(), all_params.size() - (kTransposed ? 0 : 1)};
  static constexpr Properties properties = kTransposed ? kConvTransposeProperties : kConvProperties;

  static Types infer(const Call& call) { return {convolution_result(call, convolution_of(call, kTransposed))}; }

  static Method choose_method(const Call& call) {
    const kernels::Convolution conv = convolution_of(call, kTransposed);
    const kernels::Arithmetic arithmetic = call.context().arithmetic;
    return kTransposed ? kernels::choose_transposed_method(arithmetic, conv) : kernels::choose_method(arithmetic, conv);
  }

  static void run(const Call& call, Outputs out) {
    kernels::Convolution conv = convolution_of(call, kTransposed);
    conv.out = out[0].floats();
    (kTransposed ? kernels::convolve_transposed : kernels::convolve)(call.context(), conv);
  }
};

}  // namespace

Family conv_ops() { return family<Conv<false>, Conv<true>>(); }

}  // namespace milrun::ops
