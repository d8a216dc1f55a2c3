// The ops that give whole images another size.
#include "kernels/resize.h"

#include <cmath>

#include "core/buffer.h"
#include "kernels/convert.h"
#include "ops/channels_last.h"
#include "ops/moves.h"
#include "ops/resize.h"

namespace milrun::ops {
namespace {

constexpr Interpolation kNearestCentre{Grid::kUnalignCorners, Rounding::kNearest};

constexpr Properties kInterpolationProperties = {
    .traits = kNoTraits, .flops = flops_per_output<8>, .regions = needs_everything, .bound = keeps_finite};

/// Resizes the last two axes at once, and before them each other axis that changes size.
void resize_floats(const kernels::Context& context, const Interpolation& interpolation, Shape shape, const float* from,
                   const Shape& target, float* out) {
  const int rank = shape.rank();
  const auto along = [&](int axis) {
    return [&interpolation, input = shape[axis], output = target[axis]](int64_t i) {
      return interpolation.position(input, output, i);
    };
  };
  const auto unmoved = [](int64_t i) { return static_cast<double>(i); };
  Buffer held;
  for (int axis = 0; axis < rank - 2; ++axis) {
    if (shape[axis] == target[axis]) continue;
    const int64_t outer = shape.count(0, axis);
    const int64_t inner = shape.count(axis + 1, rank);
    Buffer next(checked_mul(Shape{outer, target[axis], inner}.count(), sizeof(float)));
    kernels::resize(context, {shape[axis], target[axis], along(axis)}, {inner, inner, unmoved}, outer, from,
                    next.as<float>());
    held = std::move(next);
    from = held.as<float>();
    shape[axis] = target[axis];
  }
  kernels::resize(context, {shape[rank - 2], target[rank - 2], along(rank - 2)},
                  {shape.back(), target.back(), along(rank - 1)}, shape.count(0, rank - 2), from, out);
}

void resize_nhwc_floats(const kernels::Context& context, const Interpolation& interpolation, const TensorRef& x,
                        const TensorRef& out) {
  const auto along = [&](int axis) {
    return [&, axis](int64_t i) { return interpolation.position(x.shape[axis], out.shape[axis], i); };
  };
  kernels::resize_nhwc(context, {x.shape[1], out.shape[1], along(1)}, {x.shape[2], out.shape[2], along(2)}, x.shape[0],
                       x.shape[3], x.floats(), out.floats());
}

/// `Rule::shape` gives the shape of the result, and `Rule::interpolation` the way to fill it.
template <class Rule>
struct Resizing {
  static Types infer(const Call& call) {
    const TensorType& x = call.type("x");
    const Shape shape = Rule::shape(call);
    Rule::interpolation(call);
    if (shape.count() > 0 && (x.shape.count() == 0 || x.shape.count() > INT32_MAX))
      fail("cannot resize {} to {}", x.shape, shape);
    return {{x.dtype, shape}};
  }

  static void run(const Call& call, Outputs out) {
    if (has_channels_last(call))
      return resize_nhwc_floats(call.context(), Rule::interpolation(call), call.tensor("x"), out[0]);
    run_with(call, Rule::interpolation(call), call.tensor("x").floats(), out[0]);
  }

  static void run_with(const Call& call, const Interpolation& interpolation, const float* from, const TensorRef& out) {
    Shape shape = call.shape("x");
    Shape target = out.shape;
    while (shape.rank() < 2) {
      shape.insert(0, 1);
      target.insert(0, 1);
    }
    resize_floats(call.context(), interpolation, shape, from, target, out.floats());
  }
};

Shape with_image_size(const Call& call, FunctionRef<int64_t(ParamName, int64_t)> size_of, ParamName height,
                      ParamName width) {
  Shape shape = in_mil_order(call, shape_of_rank(call, "x", 2, Shape::kMaxRank));
  shape[shape.rank() - 2] = size_of(height, shape[shape.rank() - 2]);
  shape.back() = size_of(width, shape.back());
  return in_own_order(call, shape);
}

Shape scaled_shape(const Call& call) {
  const auto scale = [&](ParamName param, int64_t size) {
    const double factor = call.number(param);
    double scaled = factor * static_cast<double>(size);
    // Converters multiply in fp32, where 0.7 times 10 reaches 7.
    if (factor != std::floor(factor)) scaled = static_cast<float>(scaled);
    if (!(factor > 0 && scaled <= INT32_MAX))
      fail("'{}' is {}, which cannot scale a size of {}", param.text, factor, size);
    return static_cast<int64_t>(scaled);
  };
  return with_image_size(call, scale, "scale_factor_height", "scale_factor_width");
}

Shape target_shape(const Call& call) {
  const auto given = [&](ParamName param, int64_t /*size*/) { return positive_integer(call, param); };
  return with_image_size(call, given, "target_size_height", "target_size_width");
}

// upsample_nearest_neighbor(x, scale_factor_height = 1, scale_factor_width = 1)
// Example: upsample_nearest_neighbor(x=f[2,3,4], scale_factor_height=2, scale_factor_width={3|1.5})
struct UpsampleNearest : Resizing<UpsampleNearest> {
  static constexpr std::string_view name = "upsample_nearest_neighbor";
  static constexpr Param params[] = {
      {"x", kFloat | kData}, {"scale_factor_height", kNumber, 1}, {"scale_factor_width", kNumber, 1}};
  static constexpr Properties properties = kCopyProperties;

  static Shape shape(const Call& call) { return scaled_shape(call); }
  static Interpolation interpolation(const Call& /*call*/) { return {Grid::kDefault, Rounding::kDown}; }
};

// upsample_bilinear(x, scale_factor_height = 1, scale_factor_width = 1, align_corners = true,
//                   half_pixel_centers = !align_corners)
struct UpsampleBilinear : Resizing<UpsampleBilinear> {
  static constexpr std::string_view name = "upsample_bilinear";
  static constexpr Param params[] = {{"x", kFloat | kData},
                                     {"scale_factor_height", kNumber, 1},
                                     {"scale_factor_width", kNumber, 1},
                                     {"align_corners", kBool, true},
                                     {"half_pixel_centers", kBool | kOptional}};
  static constexpr Properties properties = kInterpolationProperties;

  static Shape shape(const Call& call) { return scaled_shape(call); }

  static Interpolation interpolation(const Call& call) {
    const bool aligned = call.flag("align_corners");
    const bool centred = call.has("half_pixel_centers") ? call.flag("half_pixel_centers") : !aligned;
    if (aligned && centred) fail("'align_corners' and 'half_pixel_centers' cannot both be true");
    if (aligned) return {Grid::kStrictAlignCorners};
    return {centred ? Grid::kUnalignCorners : Grid::kDefault};
  }
};

// resize_nearest_neighbor(x, target_size_height, target_size_width)
// Example: resize_nearest_neighbor(x=f[2,3,4], target_size_height=5, target_size_width=7)
struct ResizeNearest : Resizing<ResizeNearest> {
  static constexpr std::string_view name = "resize_nearest_neighbor";
  static constexpr Param params[] = {{"x", kFloat | kData}, {"target_size_height", kInt}, {"target_size_width", kInt}};
  static constexpr Properties properties = kCopyProperties;

  static Shape shape(const Call& call) { return target_shape(call); }
  static Interpolation interpolation(const Call& /*call*/) { return kNearestCentre; }
};

// resize_bilinear(x, target_size_height = 1, target_size_width = 1, sampling_mode = "DEFAULT")
struct ResizeBilinear : Resizing<ResizeBilinear> {
  static constexpr std::string_view name = "resize_bilinear";
  static constexpr Param params[] = {{"x", kFloat | kData},
                                     {"target_size_height", kInt, 1},
                                     {"target_size_width", kInt, 1},
                                     {"sampling_mode", kString | kOptional}};
  static constexpr Properties properties = kInterpolationProperties;

  static Shape shape(const Call& call) { return target_shape(call); }
  static Interpolation interpolation(const Call& call) { return {grid_of(call)}; }
};

// resize(x, shape, resized_dims, interpolation_mode = "LINEAR", sampling_mode = "DEFAULT")
struct Resize : Resizing<Resize> {
  static constexpr std::string_view name = "resize";
  static constexpr int since = 17;
  static constexpr Param params[] = {{"x", kNumber | kData},
                                     {"shape", kInt},
                                     {"resized_dims", kInt},
                                     {"interpolation_mode", kString | kOptional},
                                     {"sampling_mode", kString | kOptional}};
  static constexpr Properties properties = kInterpolationProperties;

  /// The last `resized_dims` sizes come from the end of "shape", where 0 keeps a size.
  static Shape shape(const Call& call) {
    Shape shape = call.shape("x");
    const Shape sizes = sizes_of(call, "shape");
    const int64_t count = call.integer("resized_dims");
    const int limit = std::min(shape.rank(), sizes.rank());
    if (count < 0 || count > limit) fail("'resized_dims' is {}; expected 0 to {}", count, limit);
    for (int64_t i = 1; i <= count; ++i) {
      if (const int64_t size = sizes[sizes.rank() - i]; size != 0) shape[shape.rank() - i] = size;
    }
    return shape;
  }

  static Interpolation interpolation(const Call& call) {
    const Grid grid = grid_of(call);
    if (call.choice("interpolation_mode", {"LINEAR", "NEAREST_NEIGHBOR"}) == 0) return {grid};
    return grid == Grid::kDefault ? kNearestCentre : Interpolation{grid, Rounding::kNearest};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const Interpolation chosen = interpolation(call);
    if (x.is_float() || chosen.rounding != Rounding::kNone) return run_with(call, chosen, x.floats(), out[0]);
    const Buffer floats(x.count() * sizeof(float));
    kernels::widen_to_floats(DType::kInt32, x.data, 0, x.count(), floats.as<float>());
    run_with(call, chosen, floats.as<float>(), out[0]);
    std::transform(out[0].floats(), out[0].floats() + out[0].count(), out[0].ints(), [](double value) {
      return static_cast<int32_t>(std::clamp<double>(std::nearbyint(value), INT32_MIN, INT32_MAX));
    });
  }
};

}  // namespace

Interpolation interpolation_of(const Call& call) {
  const std::string_view name = call.binding().def->name;
  if (name == UpsampleNearest::name) return UpsampleNearest::interpolation(call);
  if (name == UpsampleBilinear::name) return UpsampleBilinear::interpolation(call);
  if (name == ResizeNearest::name) return ResizeNearest::interpolation(call);
  return name == ResizeBilinear::name ? ResizeBilinear::interpolation(call) : Resize::interpolation(call);
}

Family resize_ops() {
  static constexpr OpDef kDefs[] = {define<UpsampleNearest>(),
                                    channels_last_twin<UpsampleNearest>("nhwc_upsample_nearest_neighbor"),
                                    define<UpsampleBilinear>(),
                                    channels_last_twin<UpsampleBilinear>("nhwc_upsample_bilinear"),
                                    define<ResizeNearest>(),
                                    channels_last_twin<ResizeNearest>("nhwc_resize_nearest_neighbor"),
                                    define<ResizeBilinear>(),
                                    channels_last_twin<ResizeBilinear>("nhwc_resize_bilinear"),
                                    define<Resize>()};
  return kDefs;
}

}  // namespace milrun::ops
