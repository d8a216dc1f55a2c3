#include "tasks/language/language_model.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <numeric>

#include "core/ascii.h"
#include "core/error.h"

namespace milrun::tasks {
namespace {

enum class Role : std::uint8_t { kIds, kPositions, kMask, kSlidingMask, kUnknown };

/// "inputIds" and "input_ids" alike give "inputids".
std::string plain_name(std::string_view name) {
  std::string plain = lower_case(name);
  std::erase(plain, '_');
  return plain;
}

Role role_of(const Feature& input) {
  const std::string name = plain_name(input.name);
  if (name == "inputids" && input.shape.size() == 2) return Role::kIds;
  if (name == "positionids" && input.shape.size() == 2) return Role::kPositions;
  if (!name.ends_with("mask") || input.shape.size() != 4) return Role::kUnknown;
  if (name == "slidingattentionmask") return Role::kSlidingMask;
  return name == "causalmask" || name == "attentionmask" || name == "fullattentionmask" ? Role::kMask : Role::kUnknown;
}

const Feature* find_input(const FunctionInfo& function, Role role) {
  const auto found = std::ranges::find(function.inputs, role, role_of);
  return found == function.inputs.end() ? nullptr : &*found;
}

const Feature* find_logits(const FunctionInfo& function) {
  const auto found = std::ranges::find(function.outputs, "logits", &Feature::name);
  return found != function.outputs.end() ? &*found : function.outputs.size() == 1 ? function.outputs.data() : nullptr;
}

DimRange sizes_of(const Feature& input, size_t axis) {
  return input.ranges.empty() ? DimRange{input.shape[axis], input.shape[axis]} : input.ranges[axis];
}

/// Each of the `rows` last tokens of `total` sees the `window` tokens that end with it.
Tensor causal_mask(std::int64_t rows, std::int64_t total, std::int64_t window) {
  std::vector<float> mask(rows * total, -std::numeric_limits<float>::infinity());
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t end = total - rows + row + 1;
    std::fill(mask.begin() + row * total + std::max<std::int64_t>(end - window, 0), mask.begin() + row * total + end,
              0);
  }
  return {{1, 1, rows, total}, mask};
}

std::vector<float> last_row(const Tensor& logits) {
  if (logits.shape().empty() || logits.size() == 0) fail("the model's logits are empty, or a single number");
  const std::int64_t width = logits.shape().back();
  const size_t offset = logits.size_bytes() / logits.size() * (logits.size() - width);
  return Tensor::borrow(logits.dtype(), {width}, static_cast<const char*>(logits.data()) + offset).to_floats();
}

}  // namespace

void LanguageModel::check_interface(const FunctionInfo& function) {
  const auto refuse = [](const std::string& cause) {
    fail("it is not a stateful language model, with inputIds [1, Q], causalMask [1, 1, Q, E] and logits: {}", cause);
  };
  if (function.states.empty()) refuse("it has no state");
  for (const Feature& input : function.inputs) {
    const Role role = role_of(input);
    if (role == Role::kUnknown && !input.default_value) refuse(fmt::format("it takes '{}'", input.name));
    if (role == Role::kUnknown) continue;
    const bool is_mask = role == Role::kMask || role == Role::kSlidingMask;
    if (sizes_of(input, is_mask ? 2 : 1).low > 1) refuse(fmt::format("'{}' cannot be one token long", input.name));
    if (is_mask && sizes_of(input, 3).low == sizes_of(input, 3).high)
      refuse(fmt::format("the width of '{}' is not a range", input.name));
  }
  if (find_input(function, Role::kIds) == nullptr) refuse("it takes no token ids");
  if (find_input(function, Role::kMask) == nullptr) refuse("it takes no mask");
  if (find_logits(function) == nullptr) refuse("it has no output 'logits'");
}

LanguageModel::LanguageModel(Model model, std::int64_t window) : model_(std::move(model)), window_(window) {
  // Longer calls are no faster for each token, and their masks and scores take memory.
  constexpr std::int64_t kLongestCall = 512;
  const FunctionInfo& function = model_.function();
  check_interface(function);
  if (window_ < 1 && find_input(function, Role::kSlidingMask) != nullptr)
    fail("it takes a sliding mask, but neither its metadata nor a config.json beside it gives the sliding_window");
  const Feature& mask = *find_input(function, Role::kMask);
  chunk_ = kLongestCall;
  for (const DimRange& sizes : {sizes_of(*find_input(function, Role::kIds), 1), sizes_of(mask, 2)}) {
    if (sizes.high > 0) chunk_ = std::min(chunk_, sizes.high);
  }
  const std::vector<std::int64_t>& cache = function.states[0].shape;
  if (const std::int64_t widest = sizes_of(mask, 3).high; widest > 0) {
    context_ = widest;
  } else if (cache.size() >= 3) {
    context_ = cache[cache.size() - 2];
  }
  const Feature& logits = *find_logits(function);
  logits_ = logits.name;
  if (!logits.shape.empty()) vocabulary_ = logits.shape.back();
  scores_each_row_ = logits.shape.size() == 3;
}

TensorMap LanguageModel::inputs_for(std::span<const std::int32_t> ids, std::int64_t past) const {
  const std::int64_t rows = std::ssize(ids);
  const std::int64_t total = past + rows;
  TensorMap inputs;
  for (const Feature& input : model_.function().inputs) {
    const Role role = role_of(input);
    if (role == Role::kMask || role == Role::kSlidingMask) {
      inputs.set(input.name, causal_mask(rows, total, role == Role::kMask ? total : window_));
    } else if (role != Role::kUnknown) {
      std::vector<std::int32_t> values(ids.begin(), ids.end());
      if (role == Role::kPositions) std::iota(values.begin(), values.end(), past);
      inputs.set(input.name, Tensor({1, rows}, values));
    }
  }
  return inputs;
}

std::vector<float> LanguageModel::extend(std::span<const std::int32_t> ids, std::int64_t past, State& state,
                                         const std::function<bool()>& cancelled) const {
  for (; std::ssize(ids) > chunk_; ids = ids.subspan(chunk_), past += chunk_)
    model_.predict(inputs_for(ids.first(chunk_), past), {&state, cancelled, {{logits_}}});
  CallOptions options{&state, cancelled};
  if (scores_each_row_ && ids.size() > 1) options.unread = {{.name = logits_, .axis = 1, .end = -1}};
  return last_row(model_.predict(inputs_for(ids, past), options).at(logits_));
}

}  // namespace milrun::tasks
