// The ops that write elements by index. Updates apply in order, so the last of several to one place wins.
#include <algorithm>
#include <functional>

#include "kernels/convert.h"
#include "kernels/copy.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

using Merge = void (*)(Word* target, const Word* update, int64_t count);

template <class T, class Rule>
void merge(Word* target, const Word* update, int64_t count) {
  auto* values = reinterpret_cast<T*>(target);
  std::transform(values, values + count, reinterpret_cast<const T*>(update), values, Rule());
}

void round_target(Word* target, const Word* /*update*/, int64_t count) {
  kernels::round_to_fp16(reinterpret_cast<float*>(target), count);
}

struct Replace {
  Word operator()(Word /*old*/, Word update) const { return update; }
};

struct Divide {
  float operator()(float old, float update) const { return old / update; }
  int32_t operator()(int32_t old, int32_t update) const {
    return update == 0 ? 0 : static_cast<int32_t>(int64_t{old} / update);
  }
};

/// Keeps a NaN from either side.
template <class Prefer>
struct Keep {
  template <class T>
  T operator()(T old, T update) const {
    return Prefer()(update, old) || std::not_equal_to()(update, update) ? update : old;
  }
};

Merge merge_of(const Call& call) {
  // Integers add and multiply as unsigned words, which wrap.
  static constexpr Merge kRules[][2] = {
      {merge<Word, std::plus<>>, merge<float, std::plus<>>},
      {merge<Word, Replace>, merge<Word, Replace>},
      {merge<Word, std::minus<>>, merge<float, std::minus<>>},
      {merge<Word, std::multiplies<>>, merge<float, std::multiplies<>>},
      {merge<int32_t, Divide>, merge<float, Divide>},
      {merge<int32_t, Keep<std::greater<>>>, merge<float, Keep<std::greater<>>>},
      {merge<int32_t, Keep<std::less<>>>, merge<float, Keep<std::less<>>>},
  };
  const int mode = call.choice("mode", {"add", "update", "sub", "mul", "div", "max", "min"});
  return kRules[mode][call.tensor("data").is_float() ? 1 : 0];
}

/// `Rule::updates_shape` gives the shape that the updates must have, and `Rule::apply` merges them into the result.
template <class Rule>
struct Scattering {
  static Types infer(const Call& call) {
    const TensorType& data = call.type("data");
    check_same_kind(data.dtype, call.type("updates").dtype);
    check_shape(call, "updates", Rule::updates_shape(call, data.shape, call.shape("indices")));
    merge_of(call);
    return {data};
  }

  static void run(const Call& call, Outputs out) {
    const auto apply = [&](Merge merge) {
      Rule::apply(call, call.tensor("indices"), call.tensor("updates").words(), merge, out[0]);
    };
    const bool is_in_place = call.tensor("data").data == out[0].data;
    if (!is_in_place) kernels::copy(call.context(), call.tensor("data"), out[0]);
    apply(merge_of(call));
    if (is_in_place && out[0].dtype == DType::kFp16 && call.context().arithmetic == kernels::Arithmetic::kRounded)
      apply(round_target);
  }

  static double flops(const Call& call, Operands /*results*/) {
    return static_cast<double>(call.shape("updates").count());
  }

  static constexpr Properties properties = {.traits = kScatter | kReduction | kRational | kUpdatesInPlace,
                                            .flops = flops,
                                            .regions = needs_everything,
                                            .bound = unbounded};
};

constexpr Param kScatterTarget{"data", kTensor | kStrided};
constexpr Param kScatterMode{"mode", kString | kOptional};
constexpr Param kAxisParams[] = {kScatterTarget,
                                 {"indices", kInt | kData | kIndices},
                                 {"updates", kTensor | kData},
                                 {"axis", kInt, 0},
                                 kScatterMode,
                                 kValidateIndices};

// scatter(data, indices, updates, axis = 0, mode = "add")
struct Scatter : Scattering<Scatter> {
  static constexpr std::string_view name = "scatter";
  static constexpr const auto& params = kAxisParams;

  static Shape updates_shape(const Call& call, const Shape& data, const Shape& indices) {
    const int axis = call.axis("axis", data.rank());
    return data.slice(0, axis).append(indices).append(data.slice(axis + 1, data.rank()));
  }

  static void apply(const Call& call, const TensorRef& indices, const Word* update, Merge merge, const TensorRef& out) {
    const int axis = call.axis("axis", out.rank());
    const int64_t size = out.shape[axis];
    const int64_t inner = out.strides[axis];
    const IndexRule position(call);
    for (Word *block = out.words(), *end = block + out.count(); block != end; block += size * inner) {
      for (const int32_t index : std::span(indices.ints(), indices.count())) {
        merge(block + position(index, size) * inner, update, inner);
        update += inner;
      }
    }
  }
};

// scatter_along_axis(data, indices, updates, axis = 0, mode = "add")
struct ScatterAlongAxis : Scattering<ScatterAlongAxis> {
  static constexpr std::string_view name = "scatter_along_axis";
  static constexpr const auto& params = kAxisParams;

  static Shape updates_shape(const Call& call, const Shape& data, const Shape& indices) {
    check_along_axis(data, indices, call.axis("axis", data.rank()));
    return indices;
  }

  static void apply(const Call& call, const TensorRef& indices, const Word* update, Merge merge, const TensorRef& out) {
    const int axis = call.axis("axis", out.rank());
    const int64_t size = out.shape[axis];
    const int64_t inner = out.strides[axis];
    const IndexRule position(call);
    const int32_t* index = indices.ints();
    for (Word *block = out.words(), *end = block + out.count(); block != end; block += size * inner) {
      for (int64_t row = 0; row < indices.shape[axis]; ++row) {
        for (int64_t i = 0; i < inner; ++i) merge(block + position(*index++, size) * inner + i, update++, 1);
      }
    }
  }
};

// scatter_nd(data, indices, updates, mode = "add")
// Example: scatter_nd(data=f[4,5,3], indices={[[1,4],[0,2]]|i[2,2]}, updates=f[2,3], mode="add")
struct ScatterNd : Scattering<ScatterNd> {
  static constexpr std::string_view name = "scatter_nd";
  static constexpr Param params[] = {kScatterTarget,
                                     {"indices", kInt | kData | kIndices},
                                     {"updates", kTensor | kData},
                                     kScatterMode,
                                     kValidateIndices};

  static Shape updates_shape(const Call& /*call*/, const Shape& data, const Shape& indices) {
    return shape_of_slices(data, indices);
  }

  static void apply(const Call& call, const TensorRef& indices, const Word* update, Merge merge, const TensorRef& out) {
    const auto coordinates = static_cast<int>(indices.shape.back());
    const int64_t inner = out.shape.count(coordinates, out.rank());
    const IndexRule position(call);
    const int32_t* index = indices.ints();
    for (int64_t left = indices.shape.count(0, indices.rank() - 1); left > 0; --left, update += inner) {
      Word* target = out.words();
      for (int axis = 0; axis < coordinates; ++axis) target += position(*index++, out.shape[axis]) * out.strides[axis];
      merge(target, update, inner);
    }
  }
};

}  // namespace

Family scatter_ops() { return family<Scatter, ScatterAlongAxis, ScatterNd>(); }

}  // namespace milrun::ops
