// Tells which float values are exactly those of the source model when they are held as fp32.
//
// An fp16 file does not say which of its constants the converter has rounded, so this guesses from how few digits they
// have: 0.25 and 4096 were most likely the same in the source, and 0.09998 and 44096 were not.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "passes/value_graph.h"

namespace milrun::passes {

/// What a float value is made of. A value has the highest level among its sources.
enum class Exactness : std::uint8_t {
  kConstant,  ///< Constants such as 3 or 0.25, which the converter is unlikely to have rounded.
  kIntegers,  ///< Integers too, by arithmetic that has an exact answer.
  kInexact,   ///< A float input, a rounded constant, or a function such as `exp`.
};

/// The level of each value, by id. It is computed for `roots` and their sources, and is kInexact for the rest. A
/// `Division` counts as exact arithmetic.
std::vector<Exactness> exactness_of(const ir::Function& function, const ValueGraph& graph,
                                    std::span<const ir::ValueId> roots);

/// Whether all elements are below 2048 in magnitude, and have so few significant bits that they were not rounded.
bool is_small_and_exact(const Constant& constant);

/// Whether the converter has most likely left all large elements as they were: they are multiples of 100, or have at
/// most six significant bits.
bool has_exact_large_values(const Constant& constant);

/// Whether it is a quantized weight that is declared fp16. Kernels dequantize it in fp32, so it has more digits than
/// its type. `constant` may be null.
bool is_dequantized(const Constant* constant);

struct Division {
  ir::ValueId dividend;
  float divisor;
};

/// The converter writes x / 320 as a `mul` by the nearest fp16 to 1 / 320. This matches such an op, for a whole
/// divisor.
std::optional<Division> as_division(const ir::Op& op, const ir::Function& function);

}  // namespace milrun::passes
