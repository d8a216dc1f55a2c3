#include "tasks/vision/photo_input.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/place.h"
#include "core/shape.h"
#include "tasks/common/features.h"

namespace milrun::tasks {
namespace {

bool is_image_input(const Feature& input) { return input.color != ColorLayout::kNone; }

/// [3, height, width], with or without an axis for the batch.
bool may_hold_photo(const Feature& input) {
  const std::vector<int64_t>& shape = input.shape;
  return is_float(input.dtype) && (shape.size() == 3 || shape.size() == 4) && shape[shape.size() - 3] == 3;
}

const Feature& photo_feature(const FunctionInfo& function) {
  auto found = std::ranges::find_if(function.inputs, is_image_input);
  if (found == function.inputs.end()) found = std::ranges::find_if(function.inputs, may_hold_photo);
  if (found == function.inputs.end()) fail_input("it has no image input");
  if (found->shape.size() < 3) fail_input("it declares no size for the image '{}'", found->name);
  return *found;
}

/// That of one photo.
std::vector<int64_t> shape_for(const Feature& input, Size size) {
  std::vector<int64_t> shape(input.shape.size() - 3, 1);
  shape.insert(shape.end(), {input.shape.end()[-3], size.height, size.width});
  return shape;
}

bool takes_size(const Feature& input, Size size) {
  const std::vector<int64_t> shape = shape_for(input, size);
  if (input.ranges.empty()) return shape == input.shape || std::ranges::count(input.enumerated_shapes, shape) > 0;
  return std::ranges::equal(shape, input.ranges, [](int64_t length, const DimRange& range) {
    return length >= range.low && (range.high < 0 || length <= range.high);
  });
}

/// Where a range names no default, coremltools takes its lower bound, which is often one pixel.
Size usual_size(const Feature& input) {
  constexpr int64_t kLeastSide = 16;
  constexpr int64_t kCommonSide = 224;
  const auto side = [&](int from_end) {
    const int64_t length = input.shape.end()[-from_end];
    if (input.ranges.empty() || length >= kLeastSide) return length;
    const DimRange& range = input.ranges.end()[-from_end];
    return length > range.low ? length : range.high < 0 ? kCommonSide : std::min(kCommonSide, range.high);
  };
  return {side(1), side(2)};
}

/// Scores and embeddings say nothing about places, so the edges of the photo may be cut off.
bool gives_only_vectors(const FunctionInfo& function) {
  if (function.classes) return !function.classes->label_output.empty();
  return std::ranges::all_of(function.outputs,
                             [](const Feature& output) { return long_axes(output.shape).size() <= 1; });
}

}  // namespace

Size declared_frame(const FunctionInfo& function) {
  for (const std::vector<Feature>* features : {&function.inputs, &function.outputs}) {
    for (const Feature& feature : *features) {
      if (std::ranges::any_of(feature.shape, [](int64_t length) { return length < -1 || length > INT32_MAX; }))
        fail("'{}' cannot have the shape {}", feature.name, feature.shape);
    }
  }
  for (const Feature& input : function.inputs) {
    const std::vector<std::int64_t>& shape = input.shape;
    if (shape.size() < 3) continue;
    const auto last = shape.end() - (input.color == ColorLayout::kNone && shape.back() <= 3 ? 2 : 1);
    return {last[0], last[-1]};
  }
  return {};
}

bool PhotoInput::fits(const FunctionInfo& function) {
  return std::ranges::any_of(function.inputs, is_image_input) || std::ranges::any_of(function.inputs, may_hold_photo);
}

PhotoInput::PhotoInput(const ModelFolder& model, const ModelInfo& info, const FunctionInfo& function,
                       const PhotoOptions& options, std::optional<Scaling> usual)
    : feature_(at_place(model.name_of(), [&] { return photo_feature(function); })), size_(usual_size(feature_)) {
  if (!usual) usual = gives_only_vectors(function) ? Scaling::kCrop : Scaling::kStretch;
  preprocessing_ =
      declared_preprocessing(model, info)
          .value_or(options.is_yolo ? yolo_preprocessing() : Preprocessing{.framing = {.scaling = *usual}});
  if (preprocessing_.size && takes_size(feature_, *preprocessing_.size)) size_ = *preprocessing_.size;
  if (size_.width < 1 || size_.height < 1 || !takes_size(feature_, size_)) {
    fail_input("{}: its input '{}' has the shape {}, which is not that of one photo", model.name_of(), feature_.name,
               to_string(feature_.shape));
  }
  if (!is_image_input(feature_) && !preprocessing_.normalization) {
    fail_input(
        "{}: its input '{}' is an array, and nothing says how a photo's pixels are scaled for it; put the model's "
        "preprocessor_config.json or timm's config.json beside it, or convert it with ct.ImageType",
        model.name_of(), feature_.name);
  }

  Framing& framing = preprocessing_.framing;
  if (!options.scaling.empty()) {
    framing.scaling = parse_scaling(options.scaling);
    framing.crop_fraction = 1;
  }
  if (!options.interpolation.empty()) framing.interpolation = parse_interpolation(options.interpolation);
  framing.crop_fraction = options.crop_fraction.value_or(framing.crop_fraction);
  if (!(framing.crop_fraction >= kLeastCropFraction && framing.crop_fraction <= 1))
    fail_input("the crop fraction is {}; expected a number from {} to 1", framing.crop_fraction, kLeastCropFraction);
  framing.drafts = options.drafts;
  chosen_crop_fraction_ = options.crop_fraction.value_or(1);
}

Placement PhotoInput::placement_of(Size photo, const Framing& framing) const {
  Placement placement = place(photo, size_, framing);
  const int64_t stride = preprocessing_.stride;
  if (stride <= 0 || placement.left < 0 || placement.top < 0) return placement;
  const Size border{(size_.width - placement.scaled.width) % stride, (size_.height - placement.scaled.height) % stride};
  const Size tight{placement.scaled.width + border.width, placement.scaled.height + border.height};
  if (!takes_size(feature_, tight)) return placement;
  return {
      .photo = photo, .scaled = placement.scaled, .frame = tight, .left = border.width / 2, .top = border.height / 2};
}

Tensor PhotoInput::to_input(const Image& image) const {
  if (is_image_input(feature_)) return to_tensor(image, feature_.color);
  const Normalization normalization = preprocessing_.normalization.value_or(Normalization());
  Tensor tensor = to_tensor(image, normalization.is_bgr ? ColorLayout::kBgr : ColorLayout::kRgb).to(DType::kFp32);
  auto* level = static_cast<float*>(tensor.data());
  for (size_t channel = 0; channel < normalization.mean.size(); ++channel) {
    const double factor = normalization.scale / normalization.deviation[channel];
    const double offset = normalization.mean[channel] / normalization.deviation[channel];
    for (int64_t i = 0; i < image.count(); ++i, ++level) *level = static_cast<float>(*level * factor - offset);
  }
  return tensor.reshaped(shape_for(feature_, {image.width(), image.height()}));
}

FramedPhoto PhotoInput::prepare(const Photo& photo) const {
  Framing chosen = framing();
  if (photo.scaling) {
    chosen.scaling = *photo.scaling;
    chosen.crop_fraction = chosen_crop_fraction_;
  }
  Placement placement;
  const Image image = photo.framed(chosen, [&](Size size) { return placement = placement_of(size, chosen); });
  return {to_input(image), placement};
}

}  // namespace milrun::tasks
