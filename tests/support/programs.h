// Small programs written in a test, and what the passes make of them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "milrun/milrun.h"

namespace milrun::test {

/// A program whose one function is `text`, written briefly:
///
///     (f16[2, ?] x, state f16[4] s) {
///       f16[2, 8] y = linear(x = x, weight = random f16[8, 4], bias = f32[1]([0.5]));
///       f16[2, 8] z = softmax(x = y, axis = -1);
///     } -> (z)
///
/// `f16`, `f32`, `i32` and `b` before a shape are tensor types. Bare numbers, `true`, `false`, strings and lists of
/// integers or booleans are literals. `random` before a type is a constant with seeded values. The rest is MIL.
class Program {
 public:
  explicit Program(const std::string& text);

  Model open(Options options = {}) const;
  /// The kinds of the ops that are left after the passes, in order and with spaces between them.
  std::string optimized_ops() const;

  /// The worst signal-to-noise ratio in dB of the optimised fp32 outputs and states against the unoptimised ones, over
  /// two calls. Inputs that are not given are random; `shapes` is for the flexible ones.
  double optimized_snr(const TensorMap& given = {},
                       const std::map<std::string, std::vector<std::int64_t>>& shapes = {}) const;

 private:
  std::string mil_;
};

}  // namespace milrun::test
