// Follows a value downstream to see what it is used as: an index, a length, a mask or a divisor. The makers of random
// inputs and weights then give it values that such a use accepts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/program.h"

namespace milrun::passes {

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// One place where a value is read.
struct Use {
  const ir::Op* op;
  std::string_view param;
};

/// A place that a value reaches through casts, moves and element-wise arithmetic.
struct Arrival : Use {
  ir::ValueId value;        ///< The operand that it arrives as.
  bool is_exact = true;     ///< Whether its elements arrive unchanged but for `offset`.
  int64_t offset = 0;       ///< The sum of the whole constants that were added on the way.
  bool is_negated = false;  ///< Whether it was subtracted from something on the way.
};

/// The whole numbers that a value may hold if every index made from it is to be in range.
struct IndexRange {
  /// In rising order of caution.
  enum class Choice : std::uint8_t {
    kNotAnIndex,
    kHighest,      ///< It is a size or an end, so the highest gives the most work.
    kAny,          ///< It chooses what to read.
    kConsecutive,  ///< It chooses where to write, so repeats would collide.
    kLowest,       ///< The upper limit is not known for sure.
  };

  Choice choice = Choice::kNotAnIndex;
  int64_t low = 0;
  int64_t high = INT32_MAX;
};

class ValueFlow {
 public:
  explicit ValueFlow(const ir::Function& function);

  const ir::Function& function() const { return function_; }
  std::span<const Use> uses(ir::ValueId value) const { return uses_[value]; }
  /// The places that the value reaches, nearest first. All searches share a budget of visits, and once that is spent,
  /// each gives only the nearest places.
  std::vector<Arrival> arrivals(ir::ValueId value) const;
  IndexRange index_range(ir::ValueId value) const;

  /// An input of `count` elements that is compared with a longer row of positions is a length. This gives the length
  /// that masks nothing, or `longest_dim` if that is not known exactly.
  std::optional<int64_t> full_length(ir::ValueId input, int64_t count, int64_t longest_dim) const;
  /// If a float input is an attention mask, this is the value that lets everything through.
  std::optional<double> open_mask_value(ir::ValueId input) const;

  /// Whether the value, or a multiple of it, is a divisor or goes under a root or a logarithm.
  bool must_be_positive(ir::ValueId value) const { return must_be_positive_[value] != 0; }

 private:
  const ir::Function& function_;
  std::vector<std::vector<Use>> uses_;
  std::vector<char> must_be_positive_;
  /// The budget of `arrivals`. Without one, thousands of inputs that lead into one long chain would take quadratic
  /// time.
  mutable int64_t spare_visits_ = int64_t{4} << 20;
};

/// The operand of a binary op that is not `param`.
inline ir::ValueId other_operand(const Use& use) { return use.op->arg(use.param == "x" ? "y" : "x"); }

}  // namespace milrun::passes
