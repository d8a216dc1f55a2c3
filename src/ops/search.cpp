// The ops that find elements by their values.
#include <algorithm>

#include "kernels/sort.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

int sorted_axis(const Call& call) {
  const Shape& shape = call.shape("x");
  const int axis = call.axis("axis", shape.rank());
  if (shape[axis] > INT32_MAX) fail("int32 cannot hold the indices of an axis of size {}", shape[axis]);
  return axis;
}

// argsort(x, axis = -1, ascending = false)
// Example: argsort(x=f[2,5,3], axis=1, ascending=true)
struct Argsort {
  static constexpr std::string_view name = "argsort";
  static constexpr Param params[] = {{"x", kNumber | kData}, {"axis", kInt, -1}, {"ascending", kBool, false}};
  static constexpr Properties properties = {
      .traits = kRanks, .flops = flops_per_input<1>, .regions = needs_everything, .bound = keeps_finite};

  static Types infer(const Call& call) {
    sorted_axis(call);
    return {{DType::kInt32, call.shape("x")}};
  }

  static void run(const Call& call, Outputs out) {
    const int axis = sorted_axis(call);
    kernels::sort_along(call.context(), call.tensor("x"), axis, out[0].shape[axis], call.flag("ascending"), nullptr,
                        out[0].ints());
  }
};

// topk(x, k = 1, axis = -1, ascending = false, sort = true, return_indices = true, output_indices_dtype = "int32")
// It sorts even where any order would do.
// Example: best, places = topk(x=f[2,5,3], k=2, axis=1, ascending=false, sort=true, output_indices_dtype="uint16")
// Example: topk(x=f[2,5], k=2, return_indices=false)
struct TopK {
  static constexpr std::string_view name = "topk";
  static constexpr Param params[] = {{"x", kNumber | kData},
                                     {"k", kInt, 1},
                                     {"axis", kInt, -1},
                                     {"ascending", kBool, false},
                                     {"sort", kBool, true},
                                     {"return_indices", kBool, true},
                                     {"output_indices_dtype", kString | kOptional}};
  static constexpr Properties properties = {.traits = kRanks | kReduction | kRational,
                                            .flops = flops_per_input<1>,
                                            .regions = needs_everything,
                                            .bound = keeps_finite};

  static Types infer(const Call& call) {
    TensorType values = call.type("x");
    int64_t& size = values.shape[sorted_axis(call)];
    const int64_t k = call.integer("k");
    if (k < -1 || k > size) fail("'k' is {}; expected 0 to {}, or -1 for all", k, size);
    if (k != -1) size = k;
    if (!call.flag("return_indices")) return {values};
    const bool is_narrow = call.choice("output_indices_dtype", {"int32", "uint16"}) == 1;
    return {values, {is_narrow ? DType::kUint16 : DType::kInt32, values.shape}};
  }

  static void run(const Call& call, Outputs out) {
    const int axis = sorted_axis(call);
    kernels::sort_along(call.context(), call.tensor("x"), axis, out[0].shape[axis], call.flag("ascending"),
                        out[0].words(), out.size() > 1 ? out[1].ints() : nullptr);
  }
};

// non_zero(x)
struct NonZero {
  static constexpr std::string_view name = "non_zero";
  static constexpr Param params[] = {{"x", kTensor}};
  static constexpr Properties properties = {
      .traits = kRanks | kDecision, .flops = flops_per_input<1>, .regions = needs_everything, .bound = keeps_finite};

  static Types infer(const Call& call) {
    const Operand& x = call.tensor("x");
    const int64_t zeros =
        x.is_float() ? std::ranges::count(call.floats("x"), 0.0F) : std::ranges::count(call.ints("x"), 0);
    return {{DType::kInt32, {x.count() - zeros, x.rank()}}};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const Word significant = x.is_float() ? 0x7FFFFFFFU : ~Word{0};
    const Word* value = x.words();
    int32_t* next = out[0].ints();
    Shape index = Shape::filled(x.rank(), 0);
    do {
      if ((*value++ & significant) != 0) next = std::ranges::copy(index, next).out;
    } while (next_index(index, x.shape));
  }
};

}  // namespace

Family search_ops() { return family<Argsort, TopK, NonZero>(); }

}  // namespace milrun::ops
