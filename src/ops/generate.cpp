// The ops that make tensors from shapes and scalars.
#include <algorithm>
#include <cmath>

#include "ops/moves.h"

namespace milrun::ops {
namespace {

// shape(x)
struct ShapeOf {
  static constexpr std::string_view name = "shape";
  static constexpr Param params[] = {{"x", kTensor | kShapeOnly}};
  static constexpr Properties properties = {
      .traits = kNoTraits, .flops = no_flops, .regions = needs_everything, .bound = keeps_finite};

  static Types infer(const Call& call) {
    const Shape& shape = call.shape("x");
    if (std::ranges::any_of(shape, [](int64_t size) { return size > INT32_MAX; })) fail("int32 cannot hold {}", shape);
    return {{DType::kInt32, {shape.rank()}}};
  }

  static void run(const Call& call, Outputs out) { std::ranges::copy(call.shape("x"), out[0].ints()); }
};

DType dtype_or(const Call& call, ParamName param, DType fallback) {
  return call.has(param) ? call.type(param).dtype : fallback;
}

// fill(shape, value = 0.0)
// Example: fill(shape={[2,3]|i[2]}, value={0.5|7|true})
struct Fill {
  static constexpr std::string_view name = "fill";
  static constexpr Param params[] = {{"shape", kInt}, {"value", kTensor | kData, 0}};
  static constexpr Properties properties = {
      .traits = kSelects, .flops = no_flops, .regions = needs_everything, .bound = keeps_finite};

  static Types infer(const Call& call) { return {{dtype_or(call, "value", DType::kFp32), sizes_of(call, "shape")}}; }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    copier.fill(word_of(call, "value", out[0].dtype), out[0]);
  }
};

// fill_like(ref_tensor, value = 0.0)
// Example: fill_like(ref_tensor=f[2,3], value=0.5)
struct FillLike : Fill {
  static constexpr std::string_view name = "fill_like";
  static constexpr int since = 16;
  static constexpr Param params[] = {{"ref_tensor", kTensor | kShapeOnly}, {"value", kTensor | kData, 0}};

  static Types infer(const Call& call) { return {{dtype_or(call, "value", DType::kFp32), call.shape("ref_tensor")}}; }
};

// range_1d(start, end, step)
// Example: range_1d({start=1, end=9, step=2|start=0.5, end=-3.0, step=-0.25|start=0, end=i[], step=1})
struct Range1d {
  static constexpr std::string_view name = "range_1d";
  static constexpr Param params[] = {{"start", kNumber}, {"end", kNumber}, {"step", kNumber}};
  static constexpr Properties properties = {.traits = kDecision | kPiecewise,
                                            .flops = flops_per_output<2>,
                                            .regions = needs_everything,
                                            .bound = keeps_finite};

  static Types infer(const Call& call) {
    const DType dtype = call.type("start").dtype;
    check_same_kind(dtype, call.type("end").dtype);
    check_same_kind(dtype, call.type("step").dtype);
    const double start = call.number("start");
    const double end = call.number("end");
    const double step = call.number("step");
    // Converters work out the length of a float range in fp32.
    const double length =
        is_float(dtype) ? static_cast<float>(end - start) / static_cast<float>(step) : (end - start) / step;
    if (step == 0 || !(length <= INT32_MAX))
      fail("the range from {} to {} in steps of {} is too long", start, end, step);
    return {{dtype, {static_cast<int64_t>(std::ceil(std::max(length, 0.0)))}}};
  }

  static void run(const Call& call, Outputs out) {
    const double start = call.number("start");
    const double step = call.number("step");
    const auto write = [&]<class T>(T* values) {
      for (int64_t i = 0; i < out[0].shape[0]; ++i) values[i] = static_cast<T>(start + static_cast<double>(i) * step);
    };
    out[0].is_float() ? write(out[0].floats()) : write(out[0].ints());
  }
};

// one_hot(indices, one_hot_vector_size, axis = -1, on_value = 1, off_value = 0)
// An index outside the vector leaves all of it off: TensorFlow's models mark padding so.
// Example: one_hot(indices={[2,0,4]|i[2,3]}, one_hot_vector_size=5, axis=0, on_value=2.0, off_value=0.5)
struct OneHot {
  static constexpr std::string_view name = "one_hot";
  static constexpr Param params[] = {{"indices", kInt | kData | kIndices},
                                     {"one_hot_vector_size", kInt},
                                     {"axis", kInt, -1},
                                     {"on_value", kTensor | kData, 1},
                                     {"off_value", kTensor | kData, 0}};
  static constexpr Properties properties = {
      .traits = kSelects, .flops = no_flops, .regions = needs_everything, .bound = keeps_finite};

  static Types infer(const Call& call) {
    const int64_t size = call.integer("one_hot_vector_size");
    if (size < 0) fail("'one_hot_vector_size' is {}; expected no negative number", size);
    Shape shape = call.shape("indices");
    shape.insert(call.axis("axis", shape.rank() + 1), size);
    return {{dtype_or(call, "on_value", dtype_or(call, "off_value", DType::kInt32)), shape}};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& result = out[0];
    fill_with(call.context(), word_of(call, "off_value", result.dtype), result);
    const Word on = word_of(call, "on_value", result.dtype);
    const int axis = call.axis("axis", result.rank());
    const int64_t size = result.shape[axis];
    const int64_t inner = result.strides[axis];
    const int32_t* index = call.tensor("indices").ints();
    for (Word *block = result.words(), *end = block + result.count(); block != end; block += size * inner) {
      for (int64_t i = 0; i < inner; ++i, ++index) {
        if (*index >= 0 && *index < size) block[*index * inner + i] = on;
      }
    }
  }
};

}  // namespace

Family generate_ops() { return family<ShapeOf, Fill, FillLike, Range1d, OneHot>(); }

}  // namespace milrun::ops
