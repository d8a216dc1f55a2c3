// The inputs by which a function takes a row of tokens: their ids, and perhaps a mask, type ids and positions.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks {

/// Whether a name holds one of the words, in any case: converters write both input_ids and inputIds.
bool mentions(std::string_view name, std::initializer_list<std::string_view> words);

/// The sizes that one axis of an input may have.
class Lengths {
 public:
  Lengths() = default;
  Lengths(const Feature& input, size_t axis);

  /// The smallest that is at least `count`.
  std::optional<std::int64_t> fit(std::int64_t count) const;
  /// INT64_MAX if there is no limit.
  std::int64_t longest() const;

 private:
  std::vector<DimRange> ranges_;
};

/// Where a text's tokens go in a row that is longer, and how their positions are numbered.
struct RowLayout {
  TokenId padding = 0;
  bool pads_left = false;
  /// If above 0, the position before it is that of all padding, as in RoBERTa.
  std::int32_t first_position = 0;
};

class TokenInputs {
 public:
  /// Throws if there are no ids, or if a required input is of no known kind.
  explicit TokenInputs(const std::vector<Feature>& inputs);

  const Lengths& lengths() const { return lengths_; }
  /// How many rows the function takes at least. Each gets the same tokens.
  std::int64_t rows() const { return rows_; }

  bool has_mask() const { return mask_.has_value(); }
  bool has_positions() const { return positions_.has_value(); }

  TensorMap make(const Encoding& tokens, std::int64_t length, const RowLayout& layout) const;

 private:
  std::optional<Feature> ids_;
  std::optional<Feature> mask_;
  std::optional<Feature> types_;
  std::optional<Feature> positions_;
  Lengths lengths_;
  std::int64_t rows_ = 1;
};

}  // namespace milrun::tasks
