// Products with a few lines on one side. Their speed is that of reading the other side.
#include <algorithm>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/matmul/balance.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/read_ahead.h"
#include "kernels/matmul/thin_affine.h"
#include "kernels/matrix.h"
#include "kernels/palette_halves.h"
#include "kernels/prepack.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/thin.cpp"
#include <hwy/foreach_target.h>

#include "kernels/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// sums[i * sum_stride + j * sum_step] += the dot product of few line i and many line j.
template <int kFew, int kMany, class Element>
HWY_INLINE void add_dots(const float* few, int64_t few_stride, const Element* many, int64_t stride, int64_t depth,
                         float* sums, int64_t sum_stride, int64_t sum_step) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  hn::Vec<decltype(d)> dots[kFew][kMany];
#pragma GCC unroll 8
  for (int i = 0; i < kFew * kMany; ++i) dots[i / kMany][i % kMany] = hn::Zero(d);
  // The CPU's own fetching stops at the end of each page of a mapped file. Floats are more often in a cache.
  constexpr int64_t kHalvesAhead = 512;
  int64_t k = 0;
  for (; k + lanes <= depth; k += lanes) {
#pragma GCC unroll 4
    for (int j = 0; j < kMany; ++j) {
      if constexpr (sizeof(Element) == 2) __builtin_prefetch(many + j * stride + k + kHalvesAhead);
      const auto elements = load_floats(d, many + j * stride + k);
#pragma GCC unroll 4
      for (int i = 0; i < kFew; ++i)
        dots[i][j] = hn::MulAdd(elements, hn::LoadU(d, few + i * few_stride + k), dots[i][j]);
    }
  }
#pragma GCC unroll 8
  for (int pair = 0; pair < kFew * kMany; ++pair) {
    const int i = pair / kMany;
    const int j = pair % kMany;
    const hn::CappedTag<float, 1> one;
    auto dot = hn::Set(one, hn::GetLane(hn::SumOfLanes(d, dots[i][j])));
    for (int64_t rest = k; rest < depth; ++rest)
      dot = hn::MulAdd(load_floats(one, many + j * stride + rest), hn::Set(one, few[i * few_stride + rest]), dot);
    sums[i * sum_stride + j * sum_step] += hn::GetLane(dot);
  }
}

template <int kFew, class Element>
void add_dots_of(const float* few, int64_t few_stride, const Element* many, int64_t stride, int64_t count,
                 int64_t depth, float* sums, int64_t sum_stride) {
  constexpr int kMany = kFew <= 2 ? 4 : 2;
  // Lines from distant parts, so that each part is read in the order of its addresses, which the CPU fetches ahead.
  const int64_t part = count / kMany;
  for (int64_t j = 0; j < part; ++j)
    add_dots<kFew, kMany>(few, few_stride, many + j * stride, part * stride, depth, sums + j, sum_stride, part);
  for (int64_t j = part * kMany; j < count; ++j)
    add_dots<kFew, 1>(few, few_stride, many + j * stride, stride, depth, sums + j, sum_stride, 1);
}

template <class Element>
void add_all_dots(const float* few, int64_t few_count, int64_t few_stride, const Element* many, int64_t stride,
                  int64_t count, int64_t depth, float* sums, int64_t sum_stride) {
  static constexpr decltype(&add_dots_of<1, Element>) kByCount[kMaxGemvRows] = {
      &add_dots_of<1, Element>, &add_dots_of<2, Element>, &add_dots_of<3, Element>, &add_dots_of<4, Element>};
  kByCount[few_count - 1](few, few_stride, many, stride, count, depth, sums, sum_stride);
}

void add_float_dots(const float* few, int64_t few_count, int64_t few_stride, const float* many, int64_t stride,
                    int64_t count, int64_t depth, float* sums, int64_t sum_stride) {
  add_all_dots(few, few_count, few_stride, many, stride, count, depth, sums, sum_stride);
}

void add_half_dots(const float* few, int64_t few_count, int64_t few_stride, const uint16_t* many, int64_t stride,
                   int64_t count, int64_t depth, float* sums, int64_t sum_stride) {
  add_all_dots(few, few_count, few_stride, many, stride, count, depth, sums, sum_stride);
}

template <int kVectors, class D>
HWY_INLINE void add_multiples_at(D d, const float* factors, const float* const* rows, int64_t depth, int64_t j,
                                 float* sums) {
  const int64_t lanes = hn::Lanes(d);
  hn::Vec<D> totals[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) totals[v] = hn::LoadU(d, sums + j + v * lanes);
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      totals[v] = hn::MulAdd(hn::Set(d, factors[k]), hn::LoadU(d, rows[k] + j + v * lanes), totals[v]);
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, sums + j + v * lanes);
}

void add_all_multiples(const float* factors, const float* const* rows, int64_t depth, int64_t count, float* sums) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t j = 0;
  for (; j + 8 * lanes <= count; j += 8 * lanes) add_multiples_at<8>(d, factors, rows, depth, j, sums);
  for (; j + lanes <= count; j += lanes) add_multiples_at<1>(d, factors, rows, depth, j, sums);
  for (; j < count; ++j) add_multiples_at<1>(hn::CappedTag<float, 1>(), factors, rows, depth, j, sums);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(add_float_dots);
HWY_EXPORT(add_half_dots);
HWY_EXPORT(add_all_multiples);

/// The lines of the long side whose sums are held at a time.
constexpr int64_t kSums = 1024;
/// The floats that are decoded at a time: half of L1.
constexpr int64_t kDecoded = 4096;

/// The short side of a product, as floats.
struct Few {
  const float* data;
  int64_t count;
  int64_t stride;
  int64_t depth;
  const Balance* balance = nullptr;  ///< Set if it may be rounded for `add_affine_dots`.
};

void add_line_major(Few few, const Matrix& many, Range lines, float* sums) {
  const int64_t stride = many.row_stride;
  if (const float* floats = floats_of(many)) {
    HWY_DYNAMIC_DISPATCH(add_float_dots)(few.data, few.count, few.stride, floats + lines.first * stride, stride,
                                         lines.count, few.depth, sums, kSums);
    return;
  }
  if (const uint16_t* halves = fp16_of(many)) {
    HWY_DYNAMIC_DISPATCH(add_half_dots)(few.data, few.count, few.stride, halves + lines.first * stride, stride,
                                        lines.count, few.depth, sums, kSums);
    return;
  }
  if (few.balance != nullptr) {
    for (; few.count > 0 && add_affine_dots(few.data, many, *few.balance, lines, few.depth, sums);
         --few.count, few.data += few.stride)
      sums += kSums;
    if (few.count == 0) return;
  }
  if (stride == few.depth && many.stored != nullptr && decodes_to_halves(*many.stored)) {
    const int64_t group = round_up(ceil_div(kDecoded, stride), 4);
    thread_local Buffer scratch;
    auto* halves = scratch.reserve_for<uint16_t>(group * stride);
    for (int64_t j = 0; j < lines.count; j += group) {
      const int64_t count = std::min(group, lines.count - j);
      const std::span<const std::byte> next = stored_bytes_of(many, {lines.first + j + count, count});
      for (size_t byte = 0; byte < next.size(); byte += 64) __builtin_prefetch(&next[byte], 0, 2);
      decode_halves(*many.stored, many.first + (lines.first + j) * stride, count * stride, halves);
      HWY_DYNAMIC_DISPATCH(add_half_dots)(few.data, few.count, few.stride, halves, stride, count, few.depth, sums + j,
                                          kSums);
    }
    return;
  }
  alignas(64) float decoded[kDecoded];
  const int64_t chunk = std::min(few.depth, kDecoded / 4);
  const int64_t group = kDecoded / chunk;
  for (int64_t j = 0; j < lines.count; j += group) {
    const int64_t count = std::min(group, lines.count - j);
    for (int64_t k = 0; k < few.depth; k += chunk) {
      const int64_t depth = std::min(chunk, few.depth - k);
      read_rows(many, {lines.first + j, count}, {k, depth}, decoded, depth);
      HWY_DYNAMIC_DISPATCH(add_float_dots)(few.data + k, few.count, few.stride, decoded, depth, count, depth, sums + j,
                                           kSums);
    }
  }
}

void add_depth_major(Few few, const Matrix& many, Range lines, float* sums) {
  constexpr int64_t kRows = 8;
  alignas(64) float decoded[kRows * kSums];
  const float* floats = floats_of(many);
  for (int64_t first = 0; first < few.depth; first += kRows) {
    const int64_t depth = std::min(kRows, few.depth - first);
    if (floats == nullptr) read_columns(many, lines, {first, depth}, decoded, lines.count);
    const float* rows[kRows];
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t offset = many.k_offsets != nullptr ? many.k_offsets[first + k] : (first + k) * many.k_stride;
      rows[k] = floats != nullptr ? floats + offset + lines.first : decoded + k * lines.count;
    }
    for (int64_t i = 0; i < few.count; ++i)
      add_multiples(few.data + i * few.stride + first, rows, depth, lines.count, sums + i * kSums);
  }
}

/// The matrix as plain floats, if that is quicker to read and it may have a lasting copy.
Matrix readable(Matrix matrix, bool needs_floats) {
  if (matrix.stored == nullptr || !may_prepack(*matrix.stored, Prepack::kGemm) || !is_float(matrix.stored->dtype))
    return matrix;
  if (!needs_floats && fp16_of(matrix) != nullptr) return matrix;
  matrix.data = static_cast<const float*>(words_of(*matrix.stored)) + matrix.first;
  matrix.stored = nullptr;
  return matrix;
}

void run_gemv(const Context& context, const Gemv& gemv, const Balance* balance) {
  const Matmul& problem = gemv.problem;
  const Few few{.data = gemv.x, .count = problem.m, .stride = gemv.x_stride, .depth = problem.k, .balance = balance};
  const bool rounds = few.balance != nullptr;
  const Matrix many = rounds ? problem.b : readable(problem.b, !is_row_major(problem.b));
  // A weight that comes from memory costs about four multiplications. Smaller ones are likely to be in a cache.
  const bool is_cached = many.stored == nullptr || (may_prepack(*many.stored, Prepack::kGemm) && !rounds);
  const int threads = threads_for(context, (is_cached ? 1 : 4) * problem.n * problem.k);
  // Long pieces, as the CPU takes a while to start fetching ahead in each.
  const int64_t grain = std::min(4 * kSums, round_up(ceil_div(problem.n, threads), 16));
  parallel_ranges(threads, problem.n, grain, [&](int64_t begin, int64_t end) {
    if (threads > 1) note_reading(stored_bytes_of(many, {begin, end - begin}));
    float sums[kMaxGemvRows * kSums];
    for (int64_t first = begin; first < end; first += kSums) {
      const Range lines{first, std::min(kSums, end - first)};
      const Tile tile{0, few.count, lines.first, lines.count};
      start_sums(problem, tile, sums, kSums);
      (is_row_major(many) ? add_line_major : add_depth_major)(few, many, lines, sums);
      store_sums(problem, gemv.is_swapped, tile, sums, kSums);
    }
  });
}

}  // namespace

void add_multiples(const float* factors, const float* const* rows, int64_t depth, int64_t count, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_all_multiples)(factors, rows, depth, count, sums);
}

Gemv::Gemv(const Matmul& given) : is_swapped(swaps(given)), problem(is_swapped ? swapped(given) : given) {
  const Matrix a = readable(problem.a, true);
  x = floats_of(a);
  x_stride = a.row_stride;
  if (x != nullptr && is_row_major(a)) return;
  thread_local Buffer scratch;
  auto* copy = scratch.reserve_for<float>(problem.m * problem.k);
  read_rows(a, {0, problem.m}, {0, problem.k}, copy, problem.k);
  x = copy;
  x_stride = problem.k;
}

void gemv_fp32(const Context& context, const Gemv& gemv) { run_gemv(context, gemv, nullptr); }

void gemv_affine(const Context& context, const Gemv& gemv) {
  const Balance& balance = balance_of(context, gemv.problem.b, gemv.problem.n, gemv.problem.k);
  run_gemv(context, gemv, balance.whole_lines.empty() ? &balance : nullptr);
}

}  // namespace milrun::kernels
#endif
