#include "diagnose/samples.h"

#include <algorithm>

#include "runtime/inputs.h"

namespace milrun::diagnose {

Samples Samples::of_one(TensorMap inputs) {
  return {.count = 1, .read = [inputs = std::move(inputs)](size_t /*index*/, size_t /*side*/) { return inputs; }};
}

std::optional<std::vector<int64_t>> shape_in_stack(const FunctionInfo& function, const std::string& input,
                                                   const std::vector<int64_t>& shape) {
  const auto feature = std::ranges::find(function.inputs, input, &Feature::name);
  if (feature == function.inputs.end() || feature->kind != FeatureKind::kArray) return std::nullopt;
  if (function.takes_rows || function.takes_sequences) return std::nullopt;
  if (shape.empty() || shape[0] == 0 || runtime::is_allowed(*feature, shape)) return std::nullopt;
  std::vector<int64_t> sample(shape.begin() + 1, shape.end());
  if (runtime::is_allowed(*feature, sample)) return sample;
  sample.insert(sample.begin(), 1);
  return runtime::is_allowed(*feature, sample) ? std::optional(sample) : std::nullopt;
}

}  // namespace milrun::diagnose
