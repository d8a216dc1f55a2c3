// From a row for each token to one vector.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace milrun::tasks {

enum class Pooling : std::uint8_t { kCls, kMax, kMean, kSumOverRoot, kWeightedMean, kLast };

/// By the names of sentence-transformers, such as "weightedmean".
std::optional<Pooling> find_pooling(std::string_view name);

/// Appends the result. The first of the rows is that of token number `first_token`, counted from 0.
void pool(Pooling pooling, std::span<const float> rows, size_t width, std::int64_t first_token,
          std::vector<float>& result);

/// A vector of zeros stays as it is.
void scale_to_unit_length(std::vector<float>& values);

}  // namespace milrun::tasks
