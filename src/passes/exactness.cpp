#include "passes/exactness.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "kernels/decode.h"

namespace milrun::passes {
namespace {

using ir::ValueId;

struct Elements {
  bool are_exact = true;
  bool are_small = true;
};

/// A fraction that was rounded to fp16's 11 bits has only four significant ones once in 128 times.
bool looks_exact(float value) {
  constexpr std::uint32_t kLowBits = (1U << 20U) - 1;
  constexpr float kLeastNormal = 0x1p-14F;
  if (!std::isfinite(value) || value == std::floor(value)) return true;
  return (std::bit_cast<std::uint32_t>(value) & kLowBits) == 0 && std::abs(value) >= kLeastNormal;
}

/// Trained weights show within their first strip that they are not exact.
const Elements& elements_of(const Constant& constant) {
  return constant.derived.get<Elements>([&] {
    Elements elements;
    std::array<float, 256> strip{};
    const int64_t count = constant.shape.count();
    for (int64_t first = 0; first < count && elements.are_exact; first += std::ssize(strip)) {
      const std::span values(strip.data(), std::min(std::ssize(strip), count - first));
      kernels::decode_floats(constant, first, std::ssize(values), values.data());
      for (const float value : values) {
        elements.are_exact = elements.are_exact && looks_exact(value);
        elements.are_small = elements.are_small && std::abs(value) < kLargestExactInteger;
      }
    }
    return elements;
  });
}

/// The least level of a value, whatever its sources are.
Exactness own_exactness(const ir::Function& function, const ValueGraph& graph, ValueId id) {
  const Derivation derivation = graph.derivation(id);
  if (derivation == Derivation::kGiven) {
    const Constant* constant = function.constant(id);
    return constant != nullptr && elements_of(*constant).are_exact ? Exactness::kConstant : Exactness::kInexact;
  }
  const ir::Op* op = graph.producer(id);
  if (op == nullptr) return Exactness::kConstant;
  const bool casts_integers = op->kind == "cast" && !is_float(function.type(op->arg("x")).dtype);
  if (casts_integers || is_one_of(*op, {"dequantize", "range_1d"})) return Exactness::kIntegers;
  if (is_one_of(*op, {"add", "sub"})) {
    const auto is_large = [&](ValueId operand) {
      return function.constant(operand) != nullptr && !elements_of(*function.constant(operand)).are_small;
    };
    return std::ranges::any_of(graph.sources(id), is_large) ? Exactness::kOffset : Exactness::kConstant;
  }
  const bool is_rational = derivation == Derivation::kSelection || derivation == Derivation::kMatmul ||
                           op->kind.starts_with("scatter") ||
                           is_one_of(*op, {"cast", "cumsum", "floor_div", "linear_activation", "max_pool", "mod", "mul",
                                           "pow", "real_div", "reduce_l1_norm", "reduce_max", "reduce_mean",
                                           "reduce_min", "reduce_prod", "reduce_sum", "square", "topk"});
  return is_rational ? Exactness::kConstant : Exactness::kInexact;
}

}  // namespace

std::vector<Exactness> exactness_of(const ir::Function& function, const ValueGraph& graph,
                                    std::span<const ValueId> roots) {
  std::vector<Exactness> levels(function.values.size(), Exactness::kInexact);
  std::vector<char> is_seen(levels.size());
  std::unordered_map<ValueId, std::vector<ValueId>> readers;
  std::vector<ValueId> raised;
  for (std::vector<ValueId> waiting(roots.begin(), roots.end()); !waiting.empty();) {
    const ValueId id = waiting.back();
    waiting.pop_back();
    if (std::exchange(is_seen[id], 1) != 0) continue;
    levels[id] = own_exactness(function, graph, id);
    raised.push_back(id);
    for (const ValueId source : graph.sources(id)) {
      readers[source].push_back(id);
      waiting.push_back(source);
    }
  }
  // Loops feed values back, so levels are raised until they settle. Each can rise three times.
  while (!raised.empty()) {
    const ValueId id = raised.back();
    raised.pop_back();
    for (const ValueId reader : readers[id]) {
      if (levels[reader] >= levels[id]) continue;
      levels[reader] = levels[id];
      raised.push_back(reader);
    }
  }
  return levels;
}

bool is_small_and_exact(const Constant& constant) {
  return elements_of(constant).are_exact && elements_of(constant).are_small;
}

}  // namespace milrun::passes
