#include "tasks/vision/embedder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/dtype.h"
#include "core/error.h"
#include "core/place.h"
#include "core/shape.h"
#include "tasks/common/features.h"
#include "tasks/text/pooling.h"
#include "tasks/text/text_model.h"

namespace milrun::tasks {
namespace {

constexpr int kUnnamedVector = 2;

/// Lower is better, and negative is of no use. A row for each patch has two long axes, and a feature map has three.
int embedding_rank(const Feature& output, const FunctionInfo& function, bool wants_patches) {
  const bool is_scores = function.classes
                             ? output.name == function.classes->scores_output || function.classes->label_output.empty()
                             : mentions(output.name, {"logit", "prob", "score"});
  const size_t axes = long_axes(output.shape).size();
  if (is_scores || !is_float(output.dtype) || output.color != ColorLayout::kNone || axes > 3) return -1;
  if (axes > 1) return mentions(output.name, {"last", "embed"}) ? 3 : 4;
  if (wants_patches) return -1;
  return mentions(output.name, {"embed"}) ? 0 : mentions(output.name, {"feat", "pool"}) ? 1 : kUnnamedVector;
}

bool is_square(int64_t count) {
  const int64_t side = std::llround(std::sqrt(std::max<int64_t>(count, 0)));
  return side * side == count;
}

/// A transformer has a square of patches, and before them any class, distillation and register tokens.
Pooling usual_pooling(int64_t rows) {
  if (is_square(rows)) return Pooling::kMean;
  for (const int64_t others : {1, 2, 5}) {
    if (is_square(rows - others)) return Pooling::kCls;
  }
  fail_input("the model gives {} rows, which does not show whether the first is a class token; choose a --pooling",
             rows);
}

}  // namespace

ImageEmbedder::ImageEmbedder(const PhotoBundle& bundle, ImageEmbedderOptions options)
    : model_(bundle, Scaling::kCrop), options_(std::move(options)) {
  const std::string& pooling = options_.pooling;
  if (!pooling.empty() && pooling != "cls" && pooling != "mean" && pooling != "max")
    fail_input("the pooling '{}' is unknown; expected cls, mean or max", pooling);
  at_place(model_.name(), [&] {
    const FunctionInfo& function = model().function();
    const auto best = [&](bool wants_patches) {
      const Feature* found = nullptr;
      for (const Feature& output : function.outputs) {
        const int rank = embedding_rank(output, function, wants_patches);
        if (rank >= 0 && (found == nullptr || rank < embedding_rank(*found, function, wants_patches))) found = &output;
      }
      return found;
    };
    if (best(false) == nullptr || is_ultralytics(model().info()) || std::ranges::any_of(function.outputs, holds_boxes))
      fail_input("none of its outputs is an embedding; try 'milrun classify' for photos, or 'milrun detect'");
    const Feature* output = best(!pooling.empty());
    if (output == nullptr) fail_input("it gives one vector for a whole photo, so there is nothing to pool");
    const auto is_unnamed = [&](const Feature& each) {
      return embedding_rank(each, function, false) == kUnnamedVector;
    };
    if (is_unnamed(*output) && std::ranges::count_if(function.outputs, is_unnamed) > 1)
      fail_input("several of its outputs are vectors, and none is named embedding, features or pooled");
    output_ = output->name;
    model_.require_only_photo();
  });
}

std::vector<float> ImageEmbedder::pooled(const Tensor& output) const {
  std::vector<float> values = finite_values(output, output_, 0, output.size());
  const std::vector<int64_t> axes = long_axes(output.shape());
  if (axes.size() <= 1) return values;
  std::vector<float> result;
  const std::optional<Pooling> given = find_pooling(options_.pooling);
  if (axes.size() == 2) {
    pool(given ? *given : usual_pooling(axes[0]), values, axes[1], 0, result);
    return result;
  }
  if (given == Pooling::kCls) fail_input("the output '{}' is a feature map, which has no class token", output_);
  // Swin's maps have their channels last, and those of convolutions first.
  if (axes[0] == axes[1] && axes[1] != axes.back()) {
    pool(given.value_or(Pooling::kMean), values, axes.back(), 0, result);
    return result;
  }
  const size_t plane = values.size() / axes[0];
  for (int64_t channel = 0; channel < axes[0]; ++channel)
    pool(given.value_or(Pooling::kMean), std::span(values).subspan(channel * plane, plane), 1, 0, result);
  return result;
}

std::vector<float> ImageEmbedder::embed(const Photo& photo, const std::function<bool()>& cancelled) const {
  std::vector<float> values = pooled(model_.run(photo, {}, cancelled).outputs.at(output_));
  if (options_.normalize) scale_to_unit_length(values);
  return values;
}

}  // namespace milrun::tasks
