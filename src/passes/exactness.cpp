#include "passes/exactness.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "core/half.h"
#include "kernels/decode.h"
#include "ops/registry.h"

namespace milrun::passes {
namespace {

using ir::ValueId;

/// What holds for all elements of a constant.
struct ElementFacts {
  bool are_exact = true;
  bool are_small = true;
  bool large_are_exact = true;  ///< As 4096 and 48000 are. 44100 is stored as 44096, which is not.
};

/// Every whole number up to this is an fp16 value.
constexpr float kLargestExactInteger = 2048;

bool looks_exact_if_large(float value) {
  constexpr std::uint32_t kBeyondSixBits = (1U << 18U) - 1;
  return std::abs(value) <= kLargestExactInteger || (std::bit_cast<std::uint32_t>(value) & kBeyondSixBits) == 0 ||
         std::fmod(value, 100.0F) == 0;
}

/// A fraction counts as exact if it has at most four significant bits. One that was rounded to fp16's 11 bits looks
/// like that only once in 128 times.
bool looks_exact(float value) {
  constexpr std::uint32_t kLowBits = (1U << 20U) - 1;
  constexpr float kLeastNormal = 0x1p-14F;
  if (!std::isfinite(value) || value == std::floor(value)) return true;
  return (std::bit_cast<std::uint32_t>(value) & kLowBits) == 0 && std::abs(value) >= kLeastNormal;
}

/// The scan stops at the first chunk with an inexact element, so it reads only the start of trained weights.
const ElementFacts& elements_of(const Constant& constant) {
  return constant.derived.get<ElementFacts>([&] {
    ElementFacts elements;
    std::array<float, 256> chunk{};
    const int64_t count = constant.shape.count();
    for (int64_t first = 0; first < count && elements.are_exact; first += std::ssize(chunk)) {
      const std::span values(chunk.data(), std::min(std::ssize(chunk), count - first));
      kernels::decode_floats(constant, first, std::ssize(values), values.data());
      for (const float value : values) {
        elements.are_exact = elements.are_exact && looks_exact(value);
        elements.are_small = elements.are_small && std::abs(value) < kLargestExactInteger;
        elements.large_are_exact = elements.large_are_exact && looks_exact_if_large(value);
      }
    }
    return elements;
  });
}

/// The level that a value has by its own op or constant, before its sources are taken into account.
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
  const auto is_doubtful = [&](ValueId operand) {
    return function.constant(operand) != nullptr && !has_exact_large_values(*function.constant(operand));
  };
  // A rounded constant spoils every element as a term or a divisor. As a bound or a fill value, it leaves the rest
  // exact.
  if (derivation != Derivation::kSelection && std::ranges::any_of(graph.sources(id), is_doubtful))
    return Exactness::kInexact;
  const bool is_rational =
      derivation == Derivation::kSelection || derivation == Derivation::kMatmul || ops::has_trait(*op, ops::kRational);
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
    const std::optional<Division> division =
        graph.producer(id) != nullptr ? as_division(*graph.producer(id), function) : std::nullopt;
    for (const ValueId source : division ? std::vector{division->dividend} : graph.sources(id)) {
      readers[source].push_back(id);
      waiting.push_back(source);
    }
  }
  // Loops feed values back, so levels are raised until they settle. Each can rise twice.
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

std::optional<Division> as_division(const ir::Op& op, const ir::Function& function) {
  if (op.kind != "mul") return std::nullopt;
  for (const auto& [dividend, factor] : {std::pair{op.arg("x"), op.arg("y")}, {op.arg("y"), op.arg("x")}}) {
    const Constant* constant = function.constant(factor);
    if (constant == nullptr || constant->dtype != DType::kFp16 || constant->shape.rank() != 0) continue;
    float value = 0;
    kernels::decode_floats(*constant, 0, 1, &value);
    if (looks_exact(value)) continue;
    // Beyond 1024, neighbouring divisors share a reciprocal, so only multiples of 100 are taken.
    const float unit = std::abs(value) * 1024 >= 1 ? 1 : 100;
    const float divisor = std::round(1 / value / unit) * unit;
    if (std::abs(divisor) <= 0x1p14F && round_to_half(1 / divisor) == value) return Division{dividend, divisor};
  }
  return std::nullopt;
}

bool has_exact_large_values(const Constant& constant) { return elements_of(constant).large_are_exact; }

bool is_dequantized(const Constant* constant) {
  return constant != nullptr && constant->dtype == DType::kFp16 &&
         (constant->as<Affine>() != nullptr || std::ranges::any_of(constant->parts(), is_dequantized));
}

bool is_small_and_exact(const Constant& constant) {
  return elements_of(constant).are_exact && elements_of(constant).are_small;
}

}  // namespace milrun::passes
