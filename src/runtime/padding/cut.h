#pragma once

#include <cstdint>
#include <vector>

#include "ops/op.h"
#include "runtime/padding/part.h"

namespace milrun::runtime {

/// What a step reads of one operand, if that is not the whole.
struct Need {
  size_t slot = 0;  ///< In Binding::operands.
  Part given;       ///< The op sees this in place of the operand.
  /// Within `given`, the elements that count. The others may not have been computed, and the op sees `filler`.
  Part real;
  float filler = 0;
  bool prefers_dense = false;
};

/// The positions that a step of attention keeps, and what it must prove about the others.
struct KeptKeys {
  int64_t begin = 0;
  int64_t end = 0;
  /// The least by which the mask lowers the score of a dropped key. If it is infinite, there is nothing to prove.
  double gap = 0;
  /// Whether the dropped keys are in memory, so that their lengths can be measured.
  bool has_dropped = false;
  /// The most by which a dropped key can be longer than what is measured.
  double unseen_length = 0;
};

/// How much of one step a call runs.
struct Cut {
  enum class Kind : std::uint8_t {
    kNothing,
    kWhole,      ///< As in any call, though `needs` may say that it does not read all of its operands.
    kView,       ///< As in any call, but a view that must be copied is copied only where it is wanted.
    kReshape,    ///< The same, for a view that keeps the order of all elements. `result` is a part of the operand.
    kPart,       ///< On the parts in `needs`, which gives `result`.
    kAttention,  ///< For `result`, over `keys`.
  };

  Kind kind = Kind::kWhole;
  Part result;
  std::vector<Need> needs;
  KeptKeys keys;
};

}  // namespace milrun::runtime
