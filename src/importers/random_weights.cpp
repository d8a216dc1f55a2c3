#include "importers/random_weights.h"

#include <cmath>
#include <cstring>
#include <numbers>
#include <unordered_map>

#include "core/buffer.h"
#include "core/noise.h"
#include "formats/element_packer.h"
#include "ops/registry.h"
#include "passes/value_flow.h"

namespace milrun::importers {
namespace {

using passes::IndexRange;
using passes::is_one_of;
using passes::Use;
using passes::ValueFlow;

/// What a blob is filled with: values spread evenly over a range, or a mask.
struct Recipe {
  double low = 0;
  double high = 0;
  int64_t mask_bits = 0;  ///< Not 0 for a mask.
  int64_t mask_ones = 0;
};

constexpr Recipe kNearOne{0.9, 1.1};

Recipe with_deviation(double deviation) { return {-std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation}; }

Recipe whole_range(DType dtype) {
  const double values = std::ldexp(1.0, dtype == DType::kBool ? 1 : std::min(bits_of(dtype), 31));
  return is_signed_integer(dtype) ? Recipe{-values / 2, values / 2 - 1} : Recipe{0, values - 1};
}

int64_t known_count(const Shape& shape) { return shape.is_static() ? shape.count() : 0; }

class RecipeChooser {
 public:
  explicit RecipeChooser(const ir::Function& function) : function_(function), flow_(function) {}

  Recipe recipe_for(ir::ValueId value) const {
    const std::span<const Use> uses = flow_.uses(value);
    if (!uses.empty() && is_compression(*uses[0].op)) return for_compressed_part(value, uses[0]);
    if (is_float(function_.type(value).dtype)) return for_floats(value);
    const IndexRange range = flow_.index_range(value);
    const bool is_free = range.choice == IndexRange::Choice::kAny || range.choice == IndexRange::Choice::kConsecutive;
    return {static_cast<double>(range.low), static_cast<double>(is_free ? range.high : range.low)};
  }

 private:
  static bool is_compression(const ir::Op& op) {
    return !op.outputs.empty() &&
           (ops::has_trait(op, ops::kConstexpr) || is_one_of(op.kind, {"quantize", "dequantize"}));
  }

  Recipe for_floats(ir::ValueId value) const {
    const Shape& shape = function_.type(value).shape;
    const int64_t fan_in = shape.rank() < 2 ? 0 : known_count(shape.slice(1, shape.rank()));
    for (const Use& use : flow_.uses(value)) {
      const ir::Op& op = *use.op;
      if (is_one_of(use.param, {"gamma", "variance"}) || is_one_of(op.kind, {"mul", "real_div"})) return kNearOne;
      if (ops::has_trait(op, ops::kGather)) return with_deviation(1);
      // Filter banks, whose sums go under a logarithm.
      if (is_one_of(op.kind, {"matmul", "linear", "add"}) && !op.outputs.empty() &&
          flow_.must_be_positive(op.outputs[0])) {
        return {0, 2.0 / static_cast<double>(std::max<int64_t>(fan_in, 2))};
      }
    }
    if (flow_.must_be_positive(value)) return kNearOne;
    return with_deviation(fan_in > 0 ? 1 / std::sqrt(fan_in) : 0.1);
  }

  /// For the tensor that a chain of `constexpr_*` ops ends in.
  Recipe for_decompressed(const ir::Op& op) const {
    ir::ValueId value = op.outputs.back();
    while (!flow_.uses(value).empty()) {
      const ir::Op& next = *flow_.uses(value)[0].op;
      if (!ops::has_trait(next, ops::kConstexpr) || next.outputs.empty()) break;
      value = next.outputs.back();
    }
    return for_floats(value);
  }

  /// The range of the stored numbers that a scale and an offset apply to.
  Recipe stored_range(const ir::Op& op) const {
    ir::ValueId stored = op.outputs[0];
    for (const char* param : {"quantized_data", "data", "nonzero_data"}) {
      if (op.arg(param) != ir::kNoValue) stored = op.arg(param);
    }
    if (op.kind == "dequantize" && op.arg("input") != ir::kNoValue) stored = op.arg("input");
    const DType dtype = function_.type(stored).dtype;
    return is_float(dtype) ? Recipe{-1, 1} : whole_range(dtype);
  }

  Recipe for_compressed_part(ir::ValueId value, const Use& use) const {
    const ir::Op& op = *use.op;
    if (use.param.ends_with("mask")) {
      const ir::ValueId values = op.arg(use.param == "indices_mask" ? "indices_nonzero_data" : "nonzero_data");
      return {.mask_bits = known_count(function_.type(op.outputs[0]).shape),
              .mask_ones = values == ir::kNoValue ? 0 : known_count(function_.type(values).shape)};
    }
    if (is_one_of(use.param, {"zero_point", "offset"})) {
      const Recipe stored = stored_range(op);
      const double middle = std::ceil((stored.low + stored.high) / 2);
      return {middle, middle};
    }
    if (use.param == "scale") {
      const Recipe stored = stored_range(op);
      const Recipe wanted = op.kind == "quantize" ? with_deviation(2) : for_decompressed(op);
      const double scale = (wanted.high - wanted.low) / (stored.high - stored.low);
      return {scale * kNearOne.low, scale * kNearOne.high};
    }
    const DType dtype = function_.type(value).dtype;
    if (!is_float(dtype)) return whole_range(dtype);
    return op.arg("scale") != ir::kNoValue ? stored_range(op) : for_decompressed(op);
  }

  const ir::Function& function_;
  ValueFlow flow_;
};

/// Sets one bit in each of `mask_ones` nearly equal stretches.
void fill_mask(const Recipe& recipe, Noise& noise, std::span<std::byte> bytes) {
  std::ranges::fill(bytes, std::byte{0});
  const int64_t bits = std::min<int64_t>(recipe.mask_bits, std::ssize(bytes) * 8);
  const int64_t ones = std::min(recipe.mask_ones, bits);
  for (int64_t one = 0, start = 0; one < ones; ++one) {
    const int64_t length = (bits - start) / (ones - one);
    const int64_t bit = start + noise.below(length);
    bytes[bit / 8] |= static_cast<std::byte>(1U << (bit % 8));
    start += length;
  }
}

ConstantPtr draw(const Recipe& recipe, DType dtype, int64_t count, Noise& noise) {
  formats::ElementPacker packer(dtype);
  if (is_float(dtype)) {
    // Pairs mirrored about the middle keep the mean of even a tiny palette there.
    double value = 0;
    for (int64_t i = 0; i < count; ++i) {
      value = i % 2 == 0 ? noise.between(recipe.low, recipe.high) : recipe.low + recipe.high - value;
      packer.add_float(value);
    }
  } else {
    const Recipe limits = whole_range(dtype);
    const auto low = static_cast<int64_t>(std::clamp(recipe.low, limits.low, limits.high));
    const auto high = static_cast<int64_t>(std::clamp(recipe.high, limits.low, limits.high));
    for (int64_t i = 0; i < count; ++i) packer.add_integer(low + noise.below(high - low + 1));
  }
  return std::move(packer).finish({count});
}

/// Draws a pool of elements, and fills a large blob with short stretches of it at the speed of a copy.
void fill_range(const Recipe& recipe, const TensorType& type, Noise& noise, std::span<std::byte> bytes) {
  constexpr int64_t kPoolElements = 8192;
  constexpr int64_t kStretchElements = 256;
  constexpr int64_t kGroupElements = 8;  // So many fill whole bytes, whatever their width.
  const ConstantPtr drawn = draw(recipe, type.dtype, std::min(type.shape.count(), kPoolElements), noise);
  const std::span<const std::byte> pool = drawn->as<Dense>()->bytes;
  if (pool.size() == bytes.size()) {
    std::ranges::copy(pool, bytes.begin());
    return;
  }
  const size_t stretch = stored_bytes(type.dtype, kStretchElements);
  for (size_t at = 0; at < bytes.size(); at += stretch) {
    const int64_t group = noise.below((kPoolElements - kStretchElements) / kGroupElements + 1);
    std::memcpy(&bytes[at], &pool[group * bits_of(type.dtype)], std::min(stretch, bytes.size() - at));
  }
}

}  // namespace

void bind_random_weights(ir::Program& program, std::uint64_t seed) {
  std::unordered_map<const Constant*, Recipe> recipes;
  int64_t total_bytes = 0;
  for (const ir::Function& function : program.functions) {
    const RecipeChooser chooser(function);
    for (ir::ValueId id = 0; id < std::ssize(function.values); ++id) {
      const Constant* constant = function.constant(id);
      if (constant == nullptr || constant->is_loaded() || recipes.contains(constant)) continue;
      recipes[constant] = chooser.recipe_for(id);
      total_bytes = checked_add(total_bytes, constant->stored_size());
    }
  }
  check_allocation(total_bytes);

  for (const std::shared_ptr<Constant>& constant : program.blobs) {
    auto& dense = std::get<Dense>(constant->form);
    const auto buffer = std::make_shared<Buffer>(constant->stored_size());
    const std::span<std::byte> bytes(buffer->data(), constant->stored_size());
    const Recipe& recipe = recipes[constant.get()];
    Noise noise(seed, dense.blob.value().offset);
    if (recipe.mask_bits > 0) {
      fill_mask(recipe, noise, bytes);
    } else {
      fill_range(recipe, *constant, noise, bytes);
    }
    dense.bytes = bytes;
    dense.owner = buffer;
  }
}

}  // namespace milrun::importers
