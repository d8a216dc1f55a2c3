#include "tasks/vision/photo_feed.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"

namespace milrun::tasks {
namespace {

struct FedModel {
  ModelFolder place;
  ModelInfo info;
  std::optional<Preprocessing> declared;
};

FunctionInfo function_to_feed(const ModelInfo& info, const FeedOptions& options) {
  const auto named = std::ranges::find(info.functions, options.function, &FunctionInfo::name);
  FunctionInfo function = named != info.functions.end() ? *named : info.functions.front();
  if (std::ranges::count(function.inputs, options.input, &Feature::name) > 0)
    std::erase_if(function.inputs, [&](const Feature& input) { return input.name != options.input; });
  for (Feature& input : function.inputs) {
    const auto chosen = options.shapes.find(input.name);
    if (chosen != options.shapes.end())
      input = {.name = input.name, .dtype = input.dtype, .shape = chosen->second, .color = input.color};
  }
  return function;
}

/// Everything that the tensor of a photo depends on.
std::string recipe_of(const PhotoInput& input, const Preprocessing& declared) {
  const Framing& framing = input.framing();
  const Feature& feature = input.feature();
  const Normalization levels = declared.normalization.value_or(Normalization());
  const Size size = declared.size.value_or(Size());
  std::string recipe = fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {} {} {} {}", fmt::join(feature.shape, "x"), static_cast<int>(feature.color),
      static_cast<int>(framing.scaling), static_cast<int>(framing.interpolation), framing.crop_fraction,
      framing.floors_margin, framing.border, levels.scale, fmt::join(levels.mean, ","),
      fmt::join(levels.deviation, ","), levels.is_bgr, size.width, size.height, declared.stride);
  for (const DimRange& range : feature.ranges) recipe += fmt::format(" {}-{}", range.low, range.high);
  for (const auto& shape : feature.enumerated_shapes) recipe += fmt::format(" {}", fmt::join(shape, "x"));
  return recipe;
}

}  // namespace

PhotoFeed::PhotoFeed(const std::vector<std::string>& models, const FeedOptions& options) {
  std::vector<FedModel> fed;
  for (const std::string& path : models) {
    FedModel& model = fed.emplace_back(FedModel{ModelFolder(path), inspect(path)});
    model.declared = declared_preprocessing(model.place, model.info);
  }
  const auto guide = std::ranges::find_if(fed, [](const FedModel& model) { return model.declared.has_value(); });
  std::map<std::string, size_t> by_recipe;
  for (const FedModel& model : fed) {
    const FedModel& settings = model.declared || guide == fed.end() ? model : *guide;
    PhotoInput input(settings.place, settings.info, function_to_feed(model.info, options), options.photo);
    const auto [entry, is_new] =
        by_recipe.emplace(recipe_of(input, settings.declared.value_or(Preprocessing())), inputs_.size());
    if (is_new) inputs_.push_back(std::move(input));
    input_of_model_.push_back(entry->second);
  }
}

std::vector<Tensor> PhotoFeed::prepare(const Photo& photo) const {
  std::vector<Tensor> distinct;
  distinct.reserve(inputs_.size());
  for (const PhotoInput& input : inputs_) distinct.push_back(input.prepare(photo).tensor);
  std::vector<Tensor> tensors;
  tensors.reserve(input_of_model_.size());
  for (const size_t position : input_of_model_) tensors.push_back(distinct[position]);
  return tensors;
}

}  // namespace milrun::tasks
