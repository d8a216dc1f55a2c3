// Tells which float values are exactly those of the source model when they are held as fp32.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "passes/value_graph.h"

namespace milrun::passes {

/// What a float value is made of. Each level takes in those before it.
enum class Exactness : std::uint8_t {
  kConstant,  ///< Constants such as 3 or 0.25, which the converter is unlikely to have rounded.
  kIntegers,  ///< Integers too, by arithmetic that has an exact answer.
  kInexact,   ///< A float input, a rounded constant, or a function such as `exp`.
};

/// By value. It is worked out for `roots` and what they are made of, and is kInexact for the rest. A `Division` counts
/// as exact arithmetic.
std::vector<Exactness> exactness_of(const ir::Function& function, const ValueGraph& graph,
                                    std::span<const ir::ValueId> roots);

/// Whether all elements are below 2048 in magnitude, and have no more digits than fp16 surely held in the source.
bool is_small_and_exact(const Constant& constant);

/// Whether no element is a large number that may have been another in the source.
bool is_round(const Constant& constant);

struct Division {
  ir::ValueId dividend;
  float divisor;
};

/// The converter writes x / 320 as a `mul` by the nearest fp16 to 1 / 320. This tells such an op, for a whole divisor.
std::optional<Division> as_division(const ir::Op& op, const ir::Function& function);

}  // namespace milrun::passes
