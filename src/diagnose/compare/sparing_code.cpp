#include "diagnose/compare/sparing_code.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/dtype.h"
#include "core/json.h"
#include "kernels/decode.h"

namespace milrun::diagnose {
namespace {

/// One call of coremltools.
struct Compression {
  std::string_view function;
  std::string_view config_class;
  std::string arguments;

  auto operator<=>(const Compression&) const = default;
};

/// The outermost part of a constant that has this form, or null.
template <class Form>
const Constant* part_with(const Constant& constant) {
  if (constant.as<Form>() != nullptr) return &constant;
  for (const Constant* part : constant.parts()) {
    if (const Constant* found = part != nullptr ? part_with<Form>(*part) : nullptr) return found;
  }
  return nullptr;
}

std::vector<float> floats_of(const Constant& constant) {
  std::vector<float> values(constant.shape.count());
  kernels::decode_floats(constant, 0, std::ssize(values), values.data());
  return values;
}

Compression pruning_of(const Sparse& sparse) {
  const double kept =
      static_cast<double>(sparse.values->shape.count()) / static_cast<double>(sparse.mask->shape.count());
  return {"prune_weights", "OpMagnitudePrunerConfig", fmt::format("target_sparsity={:.2f}", 1 - kept)};
}

bool is_evenly_spaced(std::span<const float> entries) {
  // Rounding to fp16 moves an entry by this share of the range at most.
  constexpr float kRounding = 0.002F;
  const float range = entries.back() - entries.front();
  for (size_t i = 0; i < entries.size(); ++i) {
    const float expected = entries.front() + range * static_cast<float>(i) / static_cast<float>(entries.size() - 1);
    if (!(std::abs(entries[i] - expected) <= kRounding * range)) return false;
  }
  return true;
}

/// How many of the tables in a row are the same. To scale each channel, coremltools repeats its group's table.
int64_t repeats_of_tables(std::span<const float> tables, int64_t length) {
  const int64_t count = std::ssize(tables) / length;
  int64_t repeats = count;
  for (int64_t i = 1; i < count; ++i) {
    if (!std::ranges::equal(tables.subspan(i * length, length), tables.subspan((i - 1) * length, length)))
      repeats = std::gcd(repeats, i);
  }
  return repeats;
}

Compression palettization_of(const Constant& weight, const Palette& palette, bool has_channel_scales) {
  const Affine* scaled = has_channel_scales ? palette.table->as<Affine>() : nullptr;
  const Constant& table = scaled != nullptr ? *scaled->data : *palette.table;
  const std::vector<float> values = floats_of(table);
  const int64_t entries = table.shape[table.shape.rank() - 2];
  bool is_uniform = table.shape.back() == 1 && entries > 2 && is_evenly_spaced(std::span(values).first(entries));
  // Two entries are always evenly spaced. Those of k-means are means, and so seldom the extremes of the weights.
  if (values.size() == 2) {
    const Difference range = measure(weight, weight);
    is_uniform = std::abs(values[0] - range.low) < 0.01 * (range.high - range.low);
  }
  std::string arguments =
      fmt::format(R"(mode="{}", nbits={})", is_uniform ? "uniform" : "kmeans", bits_of(palette.indices->dtype));
  const int64_t repeats = scaled != nullptr ? repeats_of_tables(values, entries * table.shape.back()) : 1;
  for (int axis = 0; axis < std::min(table.shape.rank() - 2, weight.shape.rank()); ++axis) {
    const int64_t groups = table.shape[axis] / repeats;
    if (groups <= 1) continue;
    arguments += fmt::format(R"(, granularity="per_grouped_channel", group_size={})", weight.shape[axis] / groups);
    break;
  }
  if (table.shape.back() > 1) arguments += fmt::format(", cluster_dim={}", table.shape.back());
  if (has_channel_scales) arguments += ", enable_per_channel_scale=True";
  return {"palettize_weights", "OpPalettizerConfig", arguments};
}

Compression quantization_of(const Constant& quantized) {
  const Affine& affine = *quantized.as<Affine>();
  const std::string_view dtype = to_string(affine.data->dtype);
  // The symmetric mode gives unsigned integers the offset 127 or 7.
  const int middle = dtype.starts_with('u') ? (1 << (bits_of(affine.data->dtype) - 1)) - 1 : 0;
  const bool is_symmetric = !affine.offset || std::ranges::all_of(floats_of(*affine.offset), [&](float offset) {
    return offset == static_cast<float>(middle);
  });
  std::string arguments = fmt::format(R"(mode="{}", dtype="{}")", is_symmetric ? "linear_symmetric" : "linear", dtype);
  const Shape& scales = affine.scale->shape;
  if (scales.count() == 1) {
    arguments += R"(, granularity="per_tensor")";
  } else if (std::ranges::count(scales, 1) < scales.rank() - 1) {
    const int64_t block = std::max(quantized.shape[0] / scales[0], quantized.shape[1] / scales[1]);
    arguments += fmt::format(R"(, granularity="per_block", block_size={})", block);
  }
  return {"linear_quantize_weights", "OpLinearQuantizerConfig", arguments};
}

/// The calls that give a dense weight this form, in their order.
std::vector<Compression> compressions_of(const WeightPair& weight) {
  const Constant* sparse = part_with<Sparse>(*weight.tested);
  const Constant* palette = part_with<Palette>(*weight.tested);
  const Constant* affine = part_with<Affine>(*weight.tested);
  const bool scales_palette = affine != nullptr && part_with<Palette>(*affine->as<Affine>()->data) != nullptr;
  const bool has_channel_scales = affine != nullptr && is_float(affine->as<Affine>()->data->dtype);
  std::vector<Compression> steps;
  // coremltools sometimes gives a large fp16 weight a mask that keeps all of it.
  if (sparse != nullptr && (weight.differs() || sparse->as<Sparse>()->values->shape.count() < sparse->shape.count()))
    steps.push_back(pruning_of(*sparse->as<Sparse>()));
  if (scales_palette && !has_channel_scales) steps.push_back(quantization_of(*affine));
  if (palette != nullptr)
    steps.push_back(palettization_of(*weight.reference, *palette->as<Palette>(), has_channel_scales));
  if (affine != nullptr && !scales_palette && !has_channel_scales) steps.push_back(quantization_of(*affine));
  return steps;
}

}  // namespace

std::vector<std::string> sparing_code(const SteppedModel& reference, std::span<const WeightPair> weights,
                                      std::span<const CostlyLayer> spared) {
  // coremltools compresses only the weights that have more elements than this, unless it is told otherwise.
  constexpr int64_t kUsualThreshold = 2048;
  if (reference.loaded.function.is_neural_network || spared.empty()) return {};
  struct Named {
    std::string name;
    int64_t size;
    std::vector<Compression> steps;
  };
  std::vector<Named> named;
  std::map<std::vector<Compression>, int> uses;
  int64_t threshold = kUsualThreshold;
  for (const WeightPair& weight : weights) {
    if (reference.weight_name(weight.id).empty()) continue;
    if (weight.reference->as<Dense>() == nullptr || weight.reference->shape.rank() < 2) continue;
    const Named& own =
        named.emplace_back(Named{reference.weight_name(weight.id), weight.difference.count, compressions_of(weight)});
    if (own.steps.empty()) continue;
    ++uses[own.steps];
    threshold = std::min(threshold, own.size - 1);
  }
  const auto is_compressed = [&](const CostlyLayer& layer) {
    return std::ranges::any_of(named, [&](const Named& own) { return own.name == layer.weight && !own.steps.empty(); });
  };
  if (!std::ranges::all_of(spared, is_compressed)) return {};

  const std::vector<Compression>& usual =
      std::ranges::max_element(uses, {}, [](const auto& use) { return use.second; })->first;
  const auto config_of = [&](const Compression& step) {
    return fmt::format("cto.{}({}{})", step.config_class, step.arguments,
                       threshold < kUsualThreshold ? fmt::format(", weight_threshold={}", threshold) : "");
  };
  std::vector<std::string> lines{"import coremltools.optimize.coreml as cto"};
  for (size_t i = 0; i < usual.size(); ++i) {
    const std::string variable = i == 0 ? "config" : fmt::format("config{}", i + 1);
    lines.insert(lines.end(), {variable + " = cto.OptimizationConfig(",
                               fmt::format("    global_config={},", config_of(usual[i])), "    op_name_configs={"});
    // A string of JSON is one of Python too.
    for (const CostlyLayer& layer : spared) lines.push_back(fmt::format("        {}: None,", json_text(layer.weight)));
    for (const Named& own : named) {
      if (own.size <= threshold || std::ranges::count(spared, own.name, &CostlyLayer::weight) > 0) continue;
      const auto step = std::ranges::find(own.steps, usual[i].function, &Compression::function);
      if (step != own.steps.end() && *step == usual[i]) continue;
      lines.push_back(fmt::format("        {}: {},  # as before", json_text(own.name),
                                  step == own.steps.end() ? "None" : config_of(*step)));
    }
    lines.insert(lines.end(), {"    },", ")",
                               fmt::format("# model = cto.{}(model, {}{})", usual[i].function, variable,
                                           i == 0 ? "" : ", joint_compression=True")});
  }
  return lines;
}

}  // namespace milrun::diagnose
