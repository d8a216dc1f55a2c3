#include "tasks/text/token_inputs.h"

#include <algorithm>

#include "core/ascii.h"
#include "core/error.h"

namespace milrun::tasks {

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

Lengths::Lengths(const Feature& input, size_t axis) {
  for (const std::vector<std::int64_t>& shape : input.enumerated_shapes) {
    if (axis < shape.size()) ranges_.push_back({shape[axis], shape[axis]});
  }
  if (ranges_.empty()) {
    ranges_ = {axis < input.ranges.size() ? input.ranges[axis] : DimRange{input.shape[axis], input.shape[axis]}};
  }
  for (DimRange& range : ranges_) range.high = range.high < 0 ? INT64_MAX : range.high;
}

std::optional<std::int64_t> Lengths::fit(std::int64_t count) const {
  std::optional<std::int64_t> best;
  for (const DimRange& range : ranges_) {
    if (count <= range.high) best = std::min(best.value_or(INT64_MAX), std::max(count, range.low));
  }
  return best;
}

std::int64_t Lengths::longest() const { return std::ranges::max(ranges_, {}, &DimRange::high).high; }

TokenInputs::TokenInputs(const std::vector<Feature>& inputs) {
  for (const Feature& input : inputs) {
    std::optional<Feature>& role = mentions(input.name, {"mask"})              ? mask_
                                   : mentions(input.name, {"type", "segment"}) ? types_
                                   : mentions(input.name, {"position"})        ? positions_
                                                                               : ids_;
    const bool holds_ids = input.dtype == DType::kInt32 || mentions(input.name, {"ids", "token"});
    if (!role && (input.shape.size() == 1 || input.shape.size() == 2) && (&role != &ids_ || holds_ids)) {
      role = input;
    } else if (!input.default_value) {
      fail("its input '{}' is not a row of token ids, a mask, type ids or positions, so no text can be given to it",
           input.name);
    }
  }
  if (!ids_) fail("it has no input for token ids, so no text can be given to it");
  lengths_ = Lengths(*ids_, ids_->shape.size() - 1);
  if (ids_->shape.size() == 2) rows_ = Lengths(*ids_, 0).fit(1).value_or(1);
}

TensorMap TokenInputs::make(const Encoding& tokens, std::int64_t length, const RowLayout& layout) const {
  const std::int64_t count = std::ssize(tokens.ids);
  const std::int64_t start = layout.pads_left ? length - count : 0;
  const auto padded = [&](const std::vector<std::int32_t>& values, std::int64_t at, std::int32_t filler) {
    return at >= start && at - start < std::ssize(values) ? values[at - start] : filler;
  };
  TensorMap tensors;
  const auto add = [&](const std::optional<Feature>& input, const auto& value_at) {
    if (!input) return;
    Tensor tensor(DType::kInt32, input->shape.size() == 1 ? std::vector{length} : std::vector{rows_, length});
    auto* elements = static_cast<std::int32_t*>(tensor.data());
    for (std::int64_t i = 0; i < tensor.size(); ++i) elements[i] = i < length ? value_at(i) : elements[i - length];
    tensors.set(input->name, tensor);
  };
  add(ids_, [&](std::int64_t at) { return padded(tokens.ids, at, layout.padding); });
  add(mask_, [&](std::int64_t at) { return at >= start && at - start < count ? 1 : 0; });
  add(types_, [&](std::int64_t at) { return padded(tokens.type_ids, at, 0); });
  std::int32_t next_position = layout.first_position;
  add(positions_, [&](std::int64_t at) {
    if (layout.first_position == 0) return mask_ && at < start ? 0 : next_position++;
    return padded(tokens.ids, at, layout.padding) == layout.padding ? layout.first_position - 1 : next_position++;
  });
  return tensors;
}

}  // namespace milrun::tasks
