// Tells which float values are exactly those of the source model when they are held as fp32.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "passes/value_graph.h"

namespace milrun::passes {

/// What a float value is made of. Each level takes in those before it.
enum class Exactness : std::uint8_t {
  kConstant,  ///< Constants such as 3 or 0.25, which the converter is unlikely to have rounded.
  kIntegers,  ///< Integers too, by arithmetic that has an exact answer.
  kOffset,    ///< A whole constant beyond 2048 was added, which may have been another in the source.
  kInexact,   ///< A float input, a rounded constant, or a function such as `exp`.
};

/// Every whole number up to this is an fp16 value.
inline constexpr float kLargestExactInteger = 2048;

/// By value. It is worked out for `roots` and what they are made of, and is kInexact for the rest.
std::vector<Exactness> exactness_of(const ir::Function& function, const ValueGraph& graph,
                                    std::span<const ir::ValueId> roots);

/// Whether all elements are below 2048 in magnitude, and have no more digits than fp16 surely held in the source.
bool is_small_and_exact(const Constant& constant);

}  // namespace milrun::passes
