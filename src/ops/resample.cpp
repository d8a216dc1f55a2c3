// The ops that read images at points that their operands give.
#include <cmath>

#include "kernels/grid_sample.h"
#include "ops/grid.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

using kernels::ImagePoint;
using kernels::Outside;

constexpr Properties kSamplingProperties = {
    .traits = kNoTraits, .flops = flops_per_output<8>, .regions = needs_everything, .bound = unbounded};

const Shape& images_shape(const Call& call) {
  const Shape& shape = shape_of_rank(call, "x", 4, 4);
  if (shape[2] == 0 || shape[3] == 0) fail("'x' has shape {}; expected images of at least one pixel", shape);
  return shape;
}

/// Fills a result whose last three axes are channel, row and column, from point(crop, row, column).
void sample_into(const Call& call, const kernels::GridSampling& sampling,
                 FunctionRef<ImagePoint(int64_t, int64_t, int64_t)> point, const TensorRef& out) {
  const int rank = out.rank();
  const int64_t width = out.shape.back();
  const Shape flat{out.shape.count(0, rank - 3), out.shape[rank - 3], out.shape.count(rank - 2, rank)};
  kernels::grid_sample(
      call.context(), call.tensor("x"), sampling,
      [&](int64_t crop, int64_t i) { return point(crop, i / width, i % width); },
      TensorRef::dense(out.dtype, flat, out.data));
}

/// The settings that resample and affine share.
class Lookup {
 public:
  explicit Lookup(const Call& call)
      : sampling_{call.choice("sampling_mode", {"bilinear", "nearest"}) == 1,
                  static_cast<Outside>(call.choice("padding_mode", {"constant", "border", "reflection", "symmetric"})),
                  static_cast<float>(call.number("padding_value"))},
        range_(static_cast<Range>(call.choice(
            "coordinates_mode", {"unnormalized", "normalized_zero_to_one", "normalized_minus_one_to_one"}))),
        aligned_(call.flag("align_corners")),
        images_(images_shape(call)) {}

  const kernels::GridSampling& sampling() const { return sampling_; }

  ImagePoint point(int64_t image, double x, double y) const {
    return {image, to_pixel(x, images_[3]), to_pixel(y, images_[2])};
  }

  /// The coordinate of a pixel's centre.
  double from_pixel(int64_t pixel, int64_t size) const {
    const auto index = static_cast<double>(pixel);
    if (range_ == Range::kPixels) return index;
    const double share =
        aligned_ && size > 1 ? index / static_cast<double>(size - 1) : (index + 0.5) / static_cast<double>(size);
    return range_ == Range::kFromZero ? share : 2 * share - 1;
  }

 private:
  enum class Range : std::uint8_t { kPixels, kFromZero, kFromMinusOne };

  double to_pixel(double coordinate, int64_t size) const {
    if (range_ == Range::kPixels) return coordinate;
    const double share = range_ == Range::kFromZero ? coordinate : (coordinate + 1) / 2;
    return aligned_ ? share * static_cast<double>(size - 1) : share * static_cast<double>(size) - 0.5;
  }

  kernels::GridSampling sampling_;
  Range range_;
  bool aligned_;
  const Shape& images_;
};

// resample(x, coordinates, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners)
struct Resample {
  static constexpr std::string_view name = "resample";
  static constexpr Param params[] = {{"x", kFloat | kData},
                                     {"coordinates", kNumber | kData},
                                     {"sampling_mode", kString},
                                     {"padding_mode", kString},
                                     {"padding_value", kNumber},
                                     {"coordinates_mode", kString},
                                     {"align_corners", kBool},
                                     {"coordinates_format", kString | kOptional},
                                     {"coordinates_type", kString | kOptional}};
  static constexpr Properties properties = kSamplingProperties;

  static Types infer(const Call& call) {
    const Lookup checked(call);
    // Apple's compiler adds these two, and coremltools has no way to ask for other values.
    call.choice("coordinates_format", {"xy"});
    call.choice("coordinates_type", {"absolute"});
    const Shape& x = call.shape("x");
    const Shape& grid = shape_of_rank(call, "coordinates", 4, 4);
    check_shape(call, "coordinates", {x[0], grid[1], grid[2], 2});
    return {{call.type("x").dtype, {x[0], x[1], grid[1], grid[2]}}};
  }

  static void run(const Call& call, Outputs out) {
    const Lookup lookup(call);
    const Operand& grid = call.tensor("coordinates");
    const auto point = [&](int64_t image, int64_t row, int64_t column) {
      const int64_t at = 2 * ((image * grid.shape[1] + row) * grid.shape[2] + column);
      return lookup.point(image, number_at(grid, at), number_at(grid, at + 1));
    };
    sample_into(call, lookup.sampling(), point, out[0]);
  }
};

// affine(x, transform_matrix, output_height, output_width, and the settings of resample)
struct AffineTransform {
  static constexpr std::string_view name = "affine";
  static constexpr Param params[] = {
      {"x", kFloat | kData},      {"transform_matrix", kFloat | kData}, {"output_height", kInt},
      {"output_width", kInt},     {"sampling_mode", kString},           {"padding_mode", kString},
      {"padding_value", kNumber}, {"coordinates_mode", kString},        {"align_corners", kBool}};
  static constexpr Properties properties = kSamplingProperties;

  static Types infer(const Call& call) {
    const Lookup checked(call);
    const Shape& x = call.shape("x");
    if (call.shape("transform_matrix") != Shape{1, 6}) check_shape(call, "transform_matrix", {x[0], 6});
    return {{call.type("x").dtype,
             {x[0], x[1], positive_integer(call, "output_height"), positive_integer(call, "output_width")}}};
  }

  static void run(const Call& call, Outputs out) {
    const Lookup lookup(call);
    const Operand& matrices = call.tensor("transform_matrix");
    const auto point = [&](int64_t image, int64_t row, int64_t column) {
      const float* m = matrices.floats() + (matrices.shape[0] == 1 ? 0 : 6 * image);
      const double x = lookup.from_pixel(column, out[0].shape[3]);
      const double y = lookup.from_pixel(row, out[0].shape[2]);
      return lookup.point(image, m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]);
    };
    sample_into(call, lookup.sampling(), point, out[0]);
  }
};

/// Turns the four numbers of a box into the points of a crop.
class BoxGrid {
 public:
  explicit BoxGrid(const Call& call)
      : grid_(grid_of(call)),
        layout_(call.choice("box_coordinate_mode", {"CORNERS_HEIGHT_FIRST", "CORNERS_WIDTH_FIRST",
                                                    "CENTER_SIZE_HEIGHT_FIRST", "CENTER_SIZE_WIDTH_FIRST"})),
        scale_(call.number("spatial_scale")),
        is_normalized_(call.flag("normalized_coordinates")),
        images_(images_shape(call)),
        crop_{positive_integer(call, "target_height"), positive_integer(call, "target_width")} {}

  const Shape& crop() const { return crop_; }

  /// Apple's test of this mode has a box outside the image, and finds the image's mirror there.
  Outside outside() const { return grid_ == Grid::kUnalignCorners ? Outside::kSymmetric : Outside::kExtrapolated; }

  /// Where pixel `i` of the crop lies along the height (axis 0) or the width. The box starts at element `first`.
  double position(const TensorRef& boxes, int64_t first, int axis, int64_t i) const {
    first += layout_ % 2 == 0 ? axis : 1 - axis;
    const double a = number_at(boxes, first) * scale_;
    const double b = number_at(boxes, first + 2) * scale_;
    double start = layout_ < 2 ? a : a - b / 2;
    double end = layout_ < 2 ? b : a + b / 2;
    const auto size = static_cast<double>(images_[2 + axis]);
    if (is_normalized_ && grid_ == Grid::kUnalignCorners) {
      return (start + (end - start) * (static_cast<double>(i) + 0.5) / static_cast<double>(crop_[axis])) * size - 0.5;
    }
    if (is_normalized_) {
      start *= size - 1;
      end *= size - 1;
    }
    const double distance = grid_position(grid_, std::abs(end - start) + 1, crop_[axis], i);
    // Rounding must not carry the last point past the end, where it could leave the image.
    return end >= start ? std::min(start + distance, end) : std::max(start - distance, end);
  }

 private:
  Grid grid_;
  int layout_;
  double scale_;
  bool is_normalized_;
  const Shape& images_;
  Shape crop_;
};

// crop_resize(x, roi, target_height = 1, target_width = 1, normalized_coordinates = false, spatial_scale = 1,
//             box_coordinate_mode = "CORNERS_HEIGHT_FIRST", sampling_mode = "DEFAULT", pad_value = 0)
// A roi is a box for every image, or an image's index and a box. From iOS 17 `boxes` and `box_indices` replace it.
struct CropResize {
  static constexpr std::string_view name = "crop_resize";
  static constexpr Param params[] = {{"x", kFloat | kData},
                                     {"roi", kNumber | kData | kOptional},
                                     {"boxes", kNumber | kData | kOptional},
                                     {"box_indices", kInt | kData | kOptional},
                                     {"target_height", kInt, 1},
                                     {"target_width", kInt, 1},
                                     {"normalized_coordinates", kBool, false},
                                     {"spatial_scale", kNumber, 1},
                                     {"box_coordinate_mode", kString | kOptional},
                                     {"sampling_mode", kString | kOptional},
                                     {"pad_value", kNumber | kData, 0}};
  static constexpr Properties properties = kSamplingProperties;

  static Types infer(const Call& call) {
    const BoxGrid grid(call);
    const Shape& x = call.shape("x");
    Shape shape;
    if (call.opset() >= 17) {
      shape = {shape_of_rank(call, "boxes", 2, 2)[0]};
      check_shape(call, "boxes", {shape[0], 4});
      check_shape(call, "box_indices", shape);
    } else {
      const Shape& roi = shape_of_rank(call, "roi", 5, 5);
      check_shape(call, "roi", {roi[0], 1, roi[2] == 5 ? 5 : 4, 1, 1});
      shape = {roi[0], roi[2] == 5 ? 1 : x[0]};
    }
    shape.push_back(x[1]);
    return {{call.type("x").dtype, shape.append(grid.crop())}};
  }

  static void run(const Call& call, Outputs out) {
    const BoxGrid grid(call);
    const bool is_roi = call.opset() < 17;
    const Operand& boxes = is_roi ? call.tensor("roi") : call.tensor("boxes");
    const Operand* indices = is_roi ? nullptr : call.optional("box_indices");
    const int64_t box_size = is_roi ? boxes.shape[2] : 4;
    const int64_t crops_per_box = is_roi ? out[0].shape[1] : 1;
    const int64_t images = call.shape("x")[0];
    const auto point = [&](int64_t crop, int64_t row, int64_t column) {
      const int64_t first = crop / crops_per_box * box_size;
      auto image = static_cast<double>(is_roi ? crop % crops_per_box : crop);
      if (box_size == 5) image = number_at(boxes, first);
      if (indices != nullptr) image = indices->ints()[crop];
      if (!(image >= 0 && image < static_cast<double>(images)))
        fail_input("a box names image {}, and there are {}", image, images);
      return ImagePoint{static_cast<int64_t>(image), grid.position(boxes, first + box_size - 4, 1, column),
                        grid.position(boxes, first + box_size - 4, 0, row)};
    };
    sample_into(call, {false, grid.outside(), static_cast<float>(call.number("pad_value"))}, point, out[0]);
  }
};

}  // namespace

Family resample_ops() { return family<Resample, AffineTransform, CropResize>(); }

}  // namespace milrun::ops
