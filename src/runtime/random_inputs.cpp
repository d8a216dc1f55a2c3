#include "runtime/random_inputs.h"

#include <cmath>
#include <optional>

#include "core/noise.h"
#include "passes/value_flow.h"

namespace milrun::runtime {
namespace {

using Dims = std::vector<int64_t>;
using Shapes = std::map<std::string, Dims>;
using passes::IndexRange;
using passes::ValueFlow;
using Choice = IndexRange::Choice;

/// The shapes that the caller has fixed, by giving a tensor or a shape.
Shapes fixed_shapes(const std::vector<Feature>& inputs, const TensorMap& given, Shapes shapes) {
  for (const auto& entry : shapes) {
    if (std::ranges::find(inputs, entry.first, &Feature::name) != inputs.end()) continue;
    std::vector<std::string> names(inputs.size());
    std::ranges::transform(inputs, names.begin(), &Feature::name);
    fail_input("a shape is given for '{}', but the inputs are {}", entry.first, quoted_list(names));
  }
  for (const auto& [name, tensor] : given) {
    const Dims& shape = shapes.emplace(name, tensor.shape()).first->second;
    if (shape != tensor.shape()) {
      fail_input("input '{}' has shape {}, and is also given the shape {}", name, to_string(tensor.shape()),
                 to_string(shape));
    }
  }
  return shapes;
}

/// The entry of the input's list that goes with every fixed shape; the default if that does.
Dims choose_enumerated(const Feature& input, const std::vector<Feature>& inputs, const Shapes& fixed) {
  std::optional<Dims> chosen;
  for (size_t position = 0; position < input.enumerated_shapes.size(); ++position) {
    const bool agrees = std::ranges::all_of(inputs, [&](const Feature& other) {
      const auto shape = fixed.find(other.name);
      return shape == fixed.end() || other.enumerated_shapes.size() != input.enumerated_shapes.size() ||
             other.enumerated_shapes[position] == shape->second;
    });
    const Dims& candidate = input.enumerated_shapes[position];
    if (agrees && (!chosen || candidate == input.shape)) chosen = candidate;
  }
  return chosen.value_or(input.shape);
}

/// A flexible dimension follows a fixed input's dimension that has the same range and default, as a mask's length
/// follows that of the tokens.
Dims choose_in_ranges(const Feature& input, const std::vector<Feature>& inputs, const Shapes& fixed) {
  Dims chosen = input.shape;
  for (const Feature& other : inputs) {
    const auto shape = fixed.find(other.name);
    if (shape == fixed.end() || shape->second.size() != other.ranges.size()) continue;
    for (size_t axis = 0; axis < input.ranges.size(); ++axis) {
      const DimRange range = input.ranges[axis];
      for (size_t twin = 0; twin < other.ranges.size(); ++twin) {
        if (range.low != range.high && other.ranges[twin].low == range.low && other.ranges[twin].high == range.high &&
            other.shape[twin] == input.shape[axis] && (twin == axis || chosen[axis] == input.shape[axis])) {
          chosen[axis] = shape->second[twin];
        }
      }
    }
  }
  return chosen;
}

void fill_indices(const IndexRange& range, Noise& noise, std::span<double> values) {
  const int64_t choices = range.high - range.low + 1;
  const int64_t start = noise.below(std::max<int64_t>(choices - std::ssize(values), 0) + 1);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t offset = 0;
    if (range.choice == Choice::kHighest) offset = choices - 1;
    if (range.choice == Choice::kAny) offset = noise.below(choices);
    if (range.choice == Choice::kConsecutive) offset = (start + i) % choices;
    values[i] = static_cast<double>(range.low + offset);
  }
}

void fill(const ValueFlow& flow, const Feature& input, ir::ValueId id, int64_t longest_dim, Noise& noise,
          std::span<double> values) {
  const auto fill_with = [&](double value) { std::ranges::fill(values, value); };
  const auto draw = [&](FunctionRef<double()> next) { std::ranges::generate(values, next); };
  const double largest = is_float(input.dtype) ? 0x1p53 : std::ldexp(1.0, bits_of(input.dtype) - 1) - 1;

  if (input.default_value) return fill_with(*input.default_value);
  if (input.dtype == DType::kBool) return fill_with(1);
  if (input.color != ColorLayout::kNone && input.color != ColorLayout::kGrayFloat) {
    return draw([&] { return static_cast<double>(noise.below(256)); });
  }
  if (IndexRange range = flow.index_range(id); range.choice != Choice::kNotAnIndex) {
    range.high = std::max(range.low, static_cast<int64_t>(std::min(static_cast<double>(range.high), largest)));
    return fill_indices(range, noise, values);
  }
  if (!is_float(input.dtype)) {
    // Any other integer is taken for a mask or a flag.
    const int64_t length = flow.full_length(id, std::ssize(values), longest_dim).value_or(1);
    return fill_with(std::min(static_cast<double>(length), largest));
  }
  if (const std::optional<double> open = flow.open_mask_value(id)) return fill_with(*open);
  if (flow.must_be_positive(id)) return draw([&] { return noise.between(0.5, 1.5); });
  draw([&] { return noise.normal(); });
}

}  // namespace

TensorMap with_random_inputs(const ir::Function& function, TensorMap given, std::uint64_t seed, const Shapes& shapes) {
  const std::vector<Feature>& inputs = function.info.inputs;
  const Shapes fixed = fixed_shapes(inputs, given, shapes);
  Shapes chosen = fixed;
  int64_t longest_dim = 1;
  for (const Feature& input : inputs) {
    if (!chosen.contains(input.name)) {
      chosen[input.name] = input.enumerated_shapes.empty() ? choose_in_ranges(input, inputs, fixed)
                                                           : choose_enumerated(input, inputs, chosen);
    }
    for (const int64_t dim : chosen[input.name]) longest_dim = std::max(longest_dim, dim);
  }

  const ValueFlow flow(function);
  for (const ir::ValueId id : function.body.params) {
    const auto input = std::ranges::find(inputs, function.values[id].name, &Feature::name);
    if (input == inputs.end() || given.find(input->name) != nullptr) continue;
    // The stream depends on the name alone, so that every form of a model gets the same values.
    std::uint64_t stream = 0;
    for (const char c : input->name) stream = stream * 131 + static_cast<unsigned char>(c);
    Noise noise(seed, stream);
    Tensor values(DType::kFp64, chosen[input->name]);
    fill(flow, *input, id, longest_dim, noise,
         {static_cast<double*>(values.data()), static_cast<size_t>(values.size())});
    given.set(input->name, values.to(input->dtype));
  }
  return given;
}

}  // namespace milrun::runtime
