#include "runtime/padding/partial_attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/attention.h"
#include "kernels/matrix.h"
#include "ops/attention.h"
#include "ops/moves.h"

namespace milrun::runtime {
namespace {

/// Keeps some positions of an axis, of a tensor whose elements may be fp16.
void keep(kernels::KvTensor& memory, int axis, int64_t begin, int64_t end) {
  TensorRef& tensor = memory.tensor;
  tensor.data = static_cast<std::byte*>(tensor.data) + begin * tensor.strides[axis] * (memory.is_fp16 ? 2 : 4);
  tensor.shape[axis] = end - begin;
}

/// The greatest Euclidean length along the last axis; NaN if one is.
double longest_line(const kernels::Context& context, kernels::KvTensor memory) {
  constexpr int64_t kFloats = 4096;
  TensorRef& tensor = memory.tensor;
  const int axis = tensor.rank() - 2;
  for (int i = 0; i <= axis; ++i) {
    if (tensor.strides[i] == 0) tensor.shape[i] = 1;
  }
  const Shape batch = tensor.shape.slice(0, axis);
  const int64_t length = tensor.shape.back();
  const int64_t lines = tensor.shape[axis];
  const int64_t most = ceil_div(kFloats, length);
  std::vector<float> tops(batch.count());
  const auto raise = [](float& top, float other) { top = other > top || std::isnan(other) ? other : top; };
  parallel_ranges(context.threads, batch.count(), ceil_div(4 * kernels::kStreamGrain, lines * length),
                  [&](int64_t begin, int64_t end) {
                    thread_local Buffer scratch;
                    auto* floats = scratch.reserve_for<float>(most * length);
                    for (int64_t i = begin; i < end; ++i) {
                      const int64_t offset = offset_of(unflatten(i, batch), tensor.strides);
                      kernels::Matrix matrix{.row_stride = tensor.strides[axis],
                                             .k_stride = length == 1 ? 1 : tensor.strides.back()};
                      if (memory.is_fp16) {
                        matrix.fp16 = static_cast<const uint16_t*>(tensor.data) + offset;
                      } else {
                        matrix.data = tensor.floats() + offset;
                      }
                      for (int64_t first = 0; first < lines; first += most) {
                        const int64_t count = std::min(most, lines - first);
                        kernels::read_rows(matrix, {first, count}, {0, length}, floats, length);
                        raise(tops[i], kernels::max_squared_norm(floats, count, length, length));
                      }
                    }
                  });
  for (const float top : tops) raise(tops[0], top);
  return std::sqrt(tops[0]);
}

/// By the Cauchy-Schwarz inequality, no score is further from zero than the lengths of its query and key allow.
void prove_mask(const kernels::Context& context, const kernels::Attention& attention,
                const kernels::KvTensor& measured_keys, const KeptKeys& kept) {
  // exp(-104) is zero in fp32.
  constexpr double kUnderflow = 104;
  constexpr double kRounding = 1.05;
  const double key = longest_line(context, measured_keys);
  const double dropped_key = (kept.has_dropped ? key : 0) + kept.unseen_length;
  double spread = longest_line(context, {attention.query}) * (key + dropped_key);
  if (attention.bias && attention.bias->strides.back() != 0) spread += 2 * longest_line(context, {*attention.bias});
  const bool is_proved = kRounding * spread * std::abs(attention.scale) + kUnderflow < kept.gap;
  if (!is_proved) throw UnprovenMask{};
}

}  // namespace

void attend_in_part(const ops::Call& call, const Cut& cut, const TensorRef& result) {
  ops::with_attention(call, result, [&](kernels::Attention& attention) {
    const std::span<const int32_t> perm = call.ints("perm");
    const int rows = result.rank() - 2;
    const auto narrow = [](std::optional<TensorRef>& tensor, int axis, int64_t begin, int64_t end) {
      if (tensor) ops::narrow_axis(*tensor, axis, begin, end - begin);
    };
    for (int i = 0; i <= rows; ++i) {
      const int axis = perm.empty() ? i : perm[i];
      const int64_t begin = cut.result.begin[i];
      const int64_t end = cut.result.end[i];
      if (end - begin == result.shape[i]) continue;
      for (TensorRef* tensor : {&attention.query, &attention.out}) ops::narrow_axis(*tensor, axis, begin, end - begin);
      narrow(attention.bias, axis, begin, end);
      narrow(attention.mask, axis, begin, end);
      if (axis == rows) continue;
      keep(attention.keys, axis, begin, end);
      keep(attention.values, axis, begin, end);
    }
    const KeptKeys& kept = cut.keys;
    const kernels::KvTensor all_keys = attention.keys;
    keep(attention.keys, rows, kept.begin, kept.end);
    keep(attention.values, rows, kept.begin, kept.end);
    if (!std::isinf(kept.gap))
      prove_mask(call.context(), attention, kept.has_dropped ? all_keys : attention.keys, kept);
    narrow(attention.bias, rows + 1, kept.begin, kept.end);
    narrow(attention.mask, rows + 1, kept.begin, kept.end);
    kernels::attend(call.context(), attention);
  });
}

}  // namespace milrun::runtime
