#include "tasks/vision/preprocessing.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "core/place.h"
#include "tasks/common/model_io.h"
#include "tasks/image/image.h"
#include "tasks/text/token_inputs.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::tasks {
namespace {

constexpr std::array kImageNetMean = {0.485, 0.456, 0.406};
constexpr std::array kImageNetDeviation = {0.229, 0.224, 0.225};

int64_t read_side(JsonView json) {
  if (json.integer() < 1 || json.integer() > Image::kMaxPixels)
    fail_input("'{}' cannot be {}", json.key(), json.integer());
  return json.integer();
}

/// One number, a list that ends with the height and the width, or an object of those two.
Size read_size(JsonView json) {
  if (json.is_object()) return {read_side(json["width"]), read_side(json["height"])};
  const std::vector<JsonView> sides = json.as_list();
  if (sides.empty()) fail_input("'{}' has no size", json.key());
  return {read_side(sides.back()), read_side(sides[std::max<size_t>(sides.size(), 2) - 2])};
}

std::array<double, 3> read_channels(JsonView json, const std::array<double, 3>& fallback) {
  const std::vector<JsonView> values = json.as_list();
  if (values.empty()) return fallback;
  if (values.size() != 1 && values.size() != 3)
    fail_input("'{}' has {} values; expected 1 or 3", json.key(), values.size());
  return {values[0].number(), values[1 % values.size()].number(), values.back().number()};
}

std::array<double, 3> read_deviations(JsonView json, const std::array<double, 3>& fallback) {
  const std::array<double, 3> deviations = read_channels(json, fallback);
  if (std::ranges::count(deviations, 0) > 0) fail_input("'{}' holds a 0", json.key());
  return deviations;
}

/// A fraction above 1 would ask for a border, and is taken as the whole photo.
double checked_fraction(double fraction) {
  if (!(fraction >= kLeastCropFraction))
    fail_input("it crops a photo to {} of its size, which is below {}", fraction, kLeastCropFraction);
  return std::min(fraction, 1.0);
}

Preprocessing ultralytics_preprocessing(const ModelInfo& info) {
  Preprocessing result{.normalization = Normalization()};
  if (const std::string_view size = metadata_entry(info, "imgsz"); is_valid_json(size))
    result.size = read_size(JsonDocument(size).root());
  if (metadata_entry(info, "task") == "classify") {
    result.framing.scaling = Scaling::kCrop;
    return result;
  }
  const bool stretches = is_rt_detr(info) || metadata_entry(info, "task") == "depth";
  result.framing = yolo_preprocessing().framing;
  if (stretches) result.framing.scaling = Scaling::kStretch;
  if (const std::string_view stride = metadata_entry(info, "stride"); is_valid_json(stride))
    result.stride = read_side(JsonDocument(stride).root());
  return result;
}

Preprocessing timm_preprocessing(JsonView settings) {
  constexpr double kDefaultFraction = 0.875;
  const std::string_view mode = settings["crop_mode"].text_or("center");
  Preprocessing result{
      .framing = {.scaling = mode == "squash"   ? Scaling::kStretch
                             : mode == "border" ? Scaling::kFit
                                                : Scaling::kCrop,
                  .interpolation = parse_interpolation(settings["interpolation"].text_or("bicubic")),
                  .crop_fraction = checked_fraction(settings["crop_pct"].number_or(kDefaultFraction))},
      .normalization = Normalization{.mean = read_channels(settings["mean"], kImageNetMean),
                                     .deviation = read_deviations(settings["std"], kImageNetDeviation)}};
  if (mode == "border") result.framing.border = to_byte(static_cast<float>(255 * result.normalization->mean[1]));
  if (!settings["input_size"].is_null()) result.size = read_size(settings["input_size"]);
  return result;
}

Interpolation read_resample(JsonView json) {
  // Pillow's numbers.
  constexpr std::array kFilters = {Interpolation::kNearest, Interpolation::kLanczos, Interpolation::kBilinear,
                                   Interpolation::kBicubic};
  const int64_t number = json.integer_or(2);
  if (number < 0 || number >= std::ssize(kFilters))
    fail_input("'resample' is {}, and milrun has only filters 0 to 3", number);
  return kFilters[number];
}

Normalization transformers_normalization(JsonView settings, std::string_view type) {
  // MobileViT's processor is the one that neither normalizes nor keeps the order of the channels.
  const bool is_mobilevit = type.starts_with("MobileViT");
  Normalization result{
      .scale = settings["do_rescale"].flag_or(true) ? settings["rescale_factor"].number_or(1.0 / 255) : 1,
      .is_bgr = settings["do_flip_channel_order"].flag_or(is_mobilevit)};
  if (settings["do_normalize"].flag_or(!is_mobilevit)) {
    result.mean = read_channels(settings["image_mean"], {0.5, 0.5, 0.5});
    result.deviation = read_deviations(settings["image_std"], {0.5, 0.5, 0.5});
  }
  // EfficientNet's processor may subtract 1 first, and divide by the deviation again afterwards.
  const std::array<double, 3> second = settings["include_top"].flag_or(false)
                                           ? read_deviations(settings["image_std"], {0.5, 0.5, 0.5})
                                           : std::array{1.0, 1.0, 1.0};
  const bool has_offset = settings["do_rescale"].flag_or(true) && settings["rescale_offset"].flag_or(false);
  for (size_t i = 0; i < second.size(); ++i) {
    result.mean[i] += has_offset ? 1 : 0;
    result.deviation[i] *= second[i];
  }
  return result;
}

Preprocessing transformers_preprocessing(JsonView settings) {
  const std::string_view type =
      settings["image_processor_type"].text_or(settings["feature_extractor_type"].text_or(""));
  Preprocessing result{.framing = {.interpolation = read_resample(settings["resample"]), .floors_margin = true},
                       .normalization = transformers_normalization(settings, type)};
  const JsonView size = settings["size"];
  const bool has_edge = !size["shortest_edge"].is_null();
  // The sizes of detectors only bound a photo, all of which is kept.
  if (size.is_null() || (size.is_object() && !has_edge && size["height"].is_null())) return result;
  const Size resized = read_size(has_edge ? size["shortest_edge"] : size);
  // In these classes one number is the shorter side, and in the others a square.
  const bool keeps_aspect =
      has_edge || (size.is_integer() && mentions(type, {"clip", "bit", "convnext", "mobile", "poolformer", "levit"}));
  const bool crops =
      settings["do_center_crop"].flag_or(!settings["crop_size"].is_null()) && !settings["crop_size"].is_null();
  // ConvNeXt's processor stretches from 384 pixels on.
  constexpr int64_t kConvNextStretches = 384;
  const bool has_fraction = type.starts_with("ConvNext") ? resized.width < kConvNextStretches
                                                         : !settings["crop_pct"].is_null() || type.starts_with("Levit");
  if (!size["longest_edge"].is_null() || !settings["max_size"].is_null()) return result;
  result.size = crops ? read_size(settings["crop_size"]) : resized;
  if (keeps_aspect && (crops || has_fraction)) result.framing.scaling = Scaling::kCrop;
  result.framing.crop_fraction =
      checked_fraction(has_fraction ? settings["crop_pct"].number_or(224.0 / 256)
                                    : static_cast<double>(result.size->height) / static_cast<double>(resized.height));
  return result;
}

}  // namespace

bool is_ultralytics(const ModelInfo& info) {
  return mentions(metadata_entry(info, "author"), {"ultralytics"}) ||
         (info.metadata.contains("names") && info.metadata.contains("stride"));
}

bool is_rt_detr(const ModelInfo& info) {
  return mentions(metadata_entry(info, "head"), {"rtdetr"}) ||
         mentions(metadata_entry(info, "description"), {"rtdetr", "rt-detr"});
}

Preprocessing yolo_preprocessing() {
  constexpr std::uint8_t kLetterboxGray = 114;
  return {
      .framing = {.scaling = Scaling::kFit, .interpolation = Interpolation::kOpenCvLinear, .border = kLetterboxGray},
      .normalization = Normalization()};
}

std::optional<Preprocessing> declared_preprocessing(const ModelFolder& model, const ModelInfo& info) {
  if (is_ultralytics(info))
    return at_place(model.name_of() + ": its metadata", [&] { return ultralytics_preprocessing(info); });
  for (const ModelFolder& folder : folders_beside(model)) {
    // transformers 5 nests the settings in those of the processor.
    for (const auto& [file, key] :
         {std::pair<std::string, std::string_view>{"processor_config.json", "image_processor"},
          {"preprocessor_config.json", ""},
          {"config.json", "pretrained_cfg"}}) {
      if (!folder.has(file)) continue;
      const JsonDocument document = JsonDocument::read(folder.fetch(file));
      const JsonView settings = key.empty() ? document.root() : document[key];
      if (!settings.is_object() || !settings["sampling_rate"].is_null()) continue;
      return at_place(folder.name_of(file), [&] {
        return key == "pretrained_cfg" ? timm_preprocessing(settings) : transformers_preprocessing(settings);
      });
    }
  }
  return std::nullopt;
}

}  // namespace milrun::tasks
