#include "tasks/vision/dense.h"
#include "tasks/common/model_io.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "core/ascii.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/place.h"
#include "core/shape.h"
#include "tasks/vision/depth.h"
#include "tasks/vision/mask.h"
#include "tasks/vision/segments.h"

namespace milrun::tasks {
namespace {

struct MapLayout {
  Size size;
  std::int64_t channels = 1;
  bool channels_come_last = false;
  bool matches_frame = false;
};

/// A map has the frame's proportions, but for rounding. One that is much coarser is a backbone's features.
bool is_map_of(Size map, Size frame) {
  constexpr double kLargestStride = 16;
  if (map.width < 0 || map.height < 0) return true;
  const double across = static_cast<double>(frame.width) / map.width;
  const double down = static_cast<double>(frame.height) / map.height;
  return std::max(across, down) <= kLargestStride && std::abs(frame.height / across - map.height) <= 1.5;
}

/// Takes [H, W], [C, H, W] and [H, W, C], each also in a batch of one.
std::optional<MapLayout> layout_of_map(std::span<const std::int64_t> shape, Size frame) {
  while (shape.size() > 2 && (shape[0] == 1 || (shape[0] < 0 && shape.size() > 3))) shape = shape.subspan(1);
  if (shape.size() < 2 || shape.size() > 3 || std::ranges::count(shape, 0) > 0) return std::nullopt;
  MapLayout layout{{shape.back(), shape[shape.size() - 2]}, shape.size() == 3 ? shape[0] : 1};
  if (const Size leading{shape[1], shape[0]};
      shape.size() == 3 && !is_map_of(layout.size, frame) && is_map_of(leading, frame))
    layout = {leading, shape[2], true};
  if (layout.size.width == 1 || layout.size.height == 1) return std::nullopt;
  // Several channels that are larger than the frame are an enlarged picture.
  layout.matches_frame =
      is_map_of(layout.size, frame) && (layout.channels == 1 || layout.size.width <= frame.width + 1);
  return layout;
}

/// The largest, and of equals the first, since any others are most often left over from training.
const Feature* find_map(const FunctionInfo& function, bool must_match_frame) {
  const Feature* best = nullptr;
  std::pair<bool, double> best_merit;
  for (const Feature& output : function.outputs) {
    if (output.kind != FeatureKind::kArray || output.dtype == DType::kString || output.color == ColorLayout::kRgb ||
        output.color == ColorLayout::kBgr)
      continue;
    const std::optional<MapLayout> layout = layout_of_map(output.shape, declared_frame(function));
    if (!layout || (must_match_frame && !layout->matches_frame)) continue;
    const std::pair merit{layout->matches_frame && !output.name.starts_with("aux"),
                          static_cast<double>(layout->size.width) * layout->size.height};
    if (best != nullptr && merit <= best_merit) continue;
    best = &output;
    best_merit = merit;
  }
  return best;
}

/// A detector's undecoded grids and a backbone's features come at several strides, from 8 up.
bool is_in_pyramid(const Feature& map, const FunctionInfo& function) {
  const Size frame = declared_frame(function);
  const MapLayout layout = layout_of_map(map.shape, frame).value_or(MapLayout());
  return layout.size.width > 0 && 8 * layout.size.width <= frame.width &&
         std::ranges::any_of(function.outputs, [&](const Feature& other) {
           return std::ranges::count(other.shape, layout.size.width / 2) > 0 && other.shape.size() == map.shape.size();
         });
}

bool declares_task(const ModelInfo& info, std::string_view ultralytics_task, std::string_view xcode_preview) {
  return metadata_entry(info, "task") == ultralytics_task ||
         metadata_entry(info, "com.apple.coreml.model.preview.type") == xcode_preview;
}

bool declares_depth(const ModelInfo& info) { return declares_task(info, "depth", "depthEstimation"); }
bool declares_segments(const ModelInfo& info) { return declares_task(info, "semantic", "imageSegmenter"); }
bool is_declared(const ModelInfo& info) { return declares_depth(info) || declares_segments(info); }

/// Empty if the text speaks of neither, or of both.
std::optional<DenseOutput::Kind> kind_in_words(std::string_view text) {
  const std::string lower = lower_case(text);
  const auto has = [&](std::string_view word) { return lower.find(word) != std::string::npos; };
  const bool is_depth = (has("depth") && !has("depthwise") && !has("depth-wise")) || has("disparity");
  const bool is_matte = std::ranges::any_of(
      std::array{"mask", "matte", "matting", "alpha", "salien", "foreground", "background", "segment"}, has);
  if (is_depth == is_matte) return std::nullopt;
  return is_depth ? DenseOutput::Kind::kDepth : DenseOutput::Kind::kMatte;
}

/// For an output of one channel.
std::optional<DenseOutput::Kind> kind_of_map(const ModelInfo& info, const FunctionInfo& function, const Feature& output,
                                             size_t class_count) {
  if (declares_depth(info)) return DenseOutput::Kind::kDepth;
  const std::optional<DenseOutput::Kind> named = kind_in_words(output.name + " " + output.description);
  if (named == DenseOutput::Kind::kDepth && !declares_segments(info)) return named;
  // Older formats have no integer outputs, so the numbers of classes come as floats.
  if ((output.color == ColorLayout::kNone && !is_float(output.dtype)) || class_count > 2 ||
      last_op_of(function, output.name) == "reduce_argmax")
    return DenseOutput::Kind::kClasses;
  if (named || declares_segments(info) || class_count > 0) return DenseOutput::Kind::kMatte;
  return kind_in_words(metadata_entry(info, "description"));
}

/// The value of a matte that stands for a probability of 1, or 0 if it holds logits.
float opaque_value(std::span<const float> matte, bool is_image) {
  // Bicubic scaling overshoots a little.
  constexpr float kSlack = 0.1F;
  const auto [least, greatest] = std::ranges::minmax(matte);
  if (least >= -kSlack && greatest <= 1 + kSlack) return 1;
  return is_image && least >= 0 ? 255 : 0;
}

/// Style transfer gives red, green and blue from 0 to 255. The logits of three classes lie around 0.
bool is_picture(std::span<const float> values, std::int64_t channels) {
  constexpr double kLeastMeanLevel = 20;
  return channels == 3 && std::accumulate(values.begin(), values.end(), 0.0) > kLeastMeanLevel * values.size();
}

bool is_background(std::string_view label) {
  return same_letters(trimmed(label, "_ "), "background") || same_letters(label, "bg");
}

}  // namespace

bool DenseOutput::is_certain(const ModelInfo& info, const FunctionInfo& function) {
  if (is_declared(info)) return true;
  if (function.outputs.size() != 1) return false;
  const std::optional<MapLayout> layout = layout_of_map(function.outputs[0].shape, declared_frame(function));
  return layout && layout->size == declared_frame(function);
}

bool DenseOutput::fits(const ModelInfo& info, const FunctionInfo& function) {
  const Feature* map = find_map(function, !is_declared(info));
  return map != nullptr && (is_declared(info) || !is_in_pyramid(*map, function));
}

DenseOutput::DenseOutput(const ModelInfo& info, const FunctionInfo& function, std::string_view map,
                         std::vector<std::string> classes)
    : has_logits_(metadata_entry(info, "task") == "semantic"), classes_(std::move(classes)) {
  const Feature* output = find_map(function, false);
  if (output == nullptr)
    fail("no output is a map of the photo, such as [height, width] or [1, classes, height, width]");
  output_ = output->name;
  color_ = output->color;
  if (map == "classes") {
    kind_ = Kind::kClasses;
  } else if (map == "matte" || map == "depth") {
    kind_ = map == "matte" ? Kind::kMatte : Kind::kDepth;
  } else if (!map.empty()) {
    fail_input("the map is '{}'; expected 'classes', 'matte' or 'depth'", map);
  } else if (layout_of_map(output->shape, declared_frame(function)).value_or(MapLayout()).channels == 1) {
    const std::optional<Kind> kind = kind_of_map(info, function, *output, classes_.size());
    kind_ = kind.value_or(Kind::kDepth);
    kind_is_guessed_ = !kind;
  } else {
    kind_is_guessed_ = classes_.empty() && !declares_segments(info);
  }
  if (kind_ == Kind::kDepth) classes_.clear();
  if (kind_ == Kind::kMatte && classes_.empty()) classes_ = {"foreground"};
}

Detections DenseOutput::read(const PhotoCall& call) const {
  return at_place(fmt::format("the output '{}'", output_),
                  [&] { return read_map(call.outputs.at(output_), call.placement); });
}

Detections DenseOutput::read_map(const Tensor& tensor, const Placement& placement) const {
  const std::optional<MapLayout> layout = layout_of_map(tensor.shape(), placement.frame);
  if (!layout || (layout->channels > 1 && kind_ != Kind::kClasses))
    fail("it has the shape {}, but a matte or a depth map has one value for each pixel", to_string(tensor.shape()));
  std::vector<float> values = tensor.to_floats();
  Detections detections{.photo = placement.photo};
  if (kind_ == Kind::kDepth) {
    detections.depth = depth_of_photo(values, layout->size, placement);
    const auto [least, greatest] = depth_range(*detections.depth);
    if (std::isnan(least)) fail("none of its values is finite; 'milrun check' finds the cause");
    // A matte holds probabilities, gray levels, or logits of either sign.
    if (kind_is_guessed_ && (least < 0 || greatest <= 1 || color_ == ColorLayout::kGray)) {
      fail_input(
          "it runs from {:.3g} to {:.3g}, and the model does not say what that is; add --map depth or --map matte",
          least, greatest);
    }
    return detections;
  }

  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    fail("it holds NaN or infinity; 'milrun check' finds the cause");
  if (kind_ == Kind::kMatte) {
    const float opaque = color_ == ColorLayout::kGray ? 255
                         : has_logits_                ? 0
                                                      : opaque_value(values, color_ != ColorLayout::kNone);
    detections.found = segments_of_matte(std::move(values), opaque, layout->size, placement);
    // Of two names, the first is that of the background.
    for (Detection& detection : detections.found) detection.class_index = classes_.size() == 2 ? 1 : 0;
  } else if (layout->channels == 1) {
    detections.found = segments_of_ids(values, layout->size, placement);
  } else if (kind_is_guessed_ && is_picture(values, layout->channels)) {
    fail_input("it seems to be a picture, which 'milrun run' gives; if it holds classes, name them with --classes");
  } else if (!classes_.empty() && std::ssize(classes_) != layout->channels) {
    fail_input("it has scores for {} classes, but {} are named", layout->channels, classes_.size());
  } else {
    detections.found =
        segments_of_scores({values, layout->size, layout->channels, layout->channels_come_last}, placement);
  }
  name_segments(detections);
  return detections;
}

void DenseOutput::name_segments(Detections& detections) const {
  detections.are_segments = true;
  for (Detection& detection : detections.found) {
    const std::int64_t index = detection.class_index;
    detection.label = index < std::ssize(classes_) ? classes_[index] : fmt::format("LABEL_{}", index);
    detection.box = mask_bounds(*detection.mask, detections.photo);
  }
  std::erase_if(detections.found, [](const Detection& detection) { return is_background(detection.label); });
  std::ranges::sort(detections.found, {}, [](const Detection& detection) {
    return std::pair(-mask_area(*detection.mask), detection.class_index);
  });
}

}  // namespace milrun::tasks
