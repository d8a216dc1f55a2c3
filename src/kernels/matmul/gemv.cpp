// GEMV: a matmul whose A has at most four rows. Its time is that of reading B, so B is read once, in the form in which
// it is stored, and the threads share its rows.
//
// Row-major fp32 and fp16 go straight into dot products, and int4 and int8 go to gemv_affine.cpp. Any other form is
// decoded into L1, a few rows at a time. Of a column-major B, multiples of the columns are added up.
#include <algorithm>

#include "core/buffer.h"
#include "core/error.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/matmul/equalization.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/read_ahead.h"
#include "kernels/matrix.h"
#include "kernels/prepack.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/gemv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/fp16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// sums[i * sum_stride + j * sum_spacing] += the dot product of row i of A and row j of B.
template <int kRowsA, int kRowsB, class Element>
HWY_INLINE void add_dots(const float* a, int64_t a_stride, const Element* b, int64_t stride, int64_t k_size,
                         float* sums, int64_t sum_stride, int64_t sum_spacing) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  // Eight sums hide the latency of the multiply-adds, so one row of A keeps two for each row of B.
  constexpr int kChains = kRowsA == 1 ? 2 : 1;
  hn::Vec<decltype(d)> dots[kChains * kRowsA][kRowsB];
#pragma GCC unroll 8
  for (int i = 0; i < kChains * kRowsA * kRowsB; ++i) dots[i / kRowsB][i % kRowsB] = hn::Zero(d);
  // The hardware prefetcher stops at the end of each page of a mapped file, so fp16 weights are prefetched here. That
  // saves a decode step of SmolLM2 5% of its time. Floats are more often in a cache.
  constexpr int64_t kFp16Ahead = 512;
  const auto take = [&](int64_t k, int chain) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int j = 0; j < kRowsB; ++j) {
      if (sizeof(Element) == 2 && chain == 0) __builtin_prefetch(b + j * stride + k + kFp16Ahead);
      const auto elements = load_floats(d, b + j * stride + k);
#pragma GCC unroll 4
      for (int i = 0; i < kRowsA; ++i)
        dots[chain + i][j] = hn::MulAdd(elements, hn::LoadU(d, a + i * a_stride + k), dots[chain + i][j]);
    }
  };
  int64_t k = 0;
  if constexpr (kChains == 2) {
    for (; k + 2 * lanes <= k_size; k += 2 * lanes) {
      take(k, 0);
      take(k + lanes, 1);
    }
#pragma GCC unroll 4
    for (int j = 0; j < kRowsB; ++j) dots[0][j] = hn::Add(dots[0][j], dots[1][j]);
  }
  for (; k + lanes <= k_size; k += lanes) take(k, 0);
#pragma GCC unroll 8
  for (int pair = 0; pair < kRowsA * kRowsB; ++pair) {
    const int i = pair / kRowsB;
    const int j = pair % kRowsB;
    const hn::CappedTag<float, 1> one;
    auto dot = hn::Set(one, hn::GetLane(hn::SumOfLanes(d, dots[i][j])));
    for (int64_t rest = k; rest < k_size; ++rest)
      dot = hn::MulAdd(load_floats(one, b + j * stride + rest), hn::Set(one, a[i * a_stride + rest]), dot);
    sums[i * sum_stride + j * sum_spacing] += hn::GetLane(dot);
  }
}

template <int kRowsA, class Element>
void add_dots_of(const float* a, int64_t a_stride, const Element* b, int64_t stride, int64_t count, int64_t k_size,
                 float* sums, int64_t sum_stride) {
  constexpr int kRowsB = kRowsA <= 2 ? 4 : 2;
  // The rows that are multiplied together come from distant parts of B, so that each part is read in the order of its
  // addresses, which the hardware prefetcher follows. Adjacent rows take a decode step of SmolLM2 40% longer.
  const int64_t part = count / kRowsB;
  for (int64_t j = 0; j < part; ++j)
    add_dots<kRowsA, kRowsB>(a, a_stride, b + j * stride, part * stride, k_size, sums + j, sum_stride, part);
  for (int64_t j = part * kRowsB; j < count; ++j)
    add_dots<kRowsA, 1>(a, a_stride, b + j * stride, stride, k_size, sums + j, sum_stride, 1);
}

template <class Element>
void add_all_dots(const float* a, int64_t a_rows, int64_t a_stride, const Element* b, int64_t stride, int64_t count,
                  int64_t k_size, float* sums, int64_t sum_stride) {
  static constexpr decltype(&add_dots_of<1, Element>) kByCount[kMaxGemvRows] = {
      &add_dots_of<1, Element>, &add_dots_of<2, Element>, &add_dots_of<3, Element>, &add_dots_of<4, Element>};
  kByCount[a_rows - 1](a, a_stride, b, stride, count, k_size, sums, sum_stride);
}

void add_float_dots(const float* a, int64_t a_rows, int64_t a_stride, const float* b, int64_t stride, int64_t count,
                    int64_t k_size, float* sums, int64_t sum_stride) {
  add_all_dots(a, a_rows, a_stride, b, stride, count, k_size, sums, sum_stride);
}

void add_fp16_dots(const float* a, int64_t a_rows, int64_t a_stride, const uint16_t* b, int64_t stride, int64_t count,
                   int64_t k_size, float* sums, int64_t sum_stride) {
  add_all_dots(a, a_rows, a_stride, b, stride, count, k_size, sums, sum_stride);
}

template <int kVectors, class D>
HWY_INLINE void add_multiples_at(D d, const float* factors, const float* const* rows, int64_t k_size, int64_t j,
                                 float* sums) {
  const int64_t lanes = hn::Lanes(d);
  hn::Vec<D> totals[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) totals[v] = hn::LoadU(d, sums + j + v * lanes);
  for (int64_t k = 0; k < k_size; ++k) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      totals[v] = hn::MulAdd(hn::Set(d, factors[k]), hn::LoadU(d, rows[k] + j + v * lanes), totals[v]);
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, sums + j + v * lanes);
}

void add_all_multiples(const float* factors, const float* const* rows, int64_t k_size, int64_t count, float* sums) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t j = 0;
  for (; j + 8 * lanes <= count; j += 8 * lanes) add_multiples_at<8>(d, factors, rows, k_size, j, sums);
  for (; j + lanes <= count; j += lanes) add_multiples_at<1>(d, factors, rows, k_size, j, sums);
  for (; j < count; ++j) add_multiples_at<1>(hn::CappedTag<float, 1>(), factors, rows, k_size, j, sums);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(add_float_dots);
HWY_EXPORT(add_fp16_dots);
HWY_EXPORT(add_all_multiples);

/// The rows of B whose sums are held at a time.
constexpr int64_t kSums = 1024;
/// The floats that are decoded at a time: half of L1.
constexpr int64_t kDecoded = 4096;

/// A, as floats.
struct ShortSide {
  const float* data;
  int64_t count;
  int64_t stride;
  int64_t k_size;
  const Equalization* equalization = nullptr;  ///< Set if it may be quantized for `add_affine_dots`.
};

void add_row_major(ShortSide a, const Matrix& b, Range rows, float* sums) {
  const int64_t stride = b.row_stride;
  if (const float* floats = floats_of(b)) {
    HWY_DYNAMIC_DISPATCH(add_float_dots)(a.data, a.count, a.stride, floats + rows.first * stride, stride, rows.count,
                                         a.k_size, sums, kSums);
    return;
  }
  if (const uint16_t* fp16 = fp16_of(b)) {
    HWY_DYNAMIC_DISPATCH(add_fp16_dots)(a.data, a.count, a.stride, fp16 + rows.first * stride, stride, rows.count,
                                        a.k_size, sums, kSums);
    return;
  }
  if (a.equalization != nullptr) {
    for (; a.count > 0 && add_affine_dots(a.data, b, *a.equalization, rows, a.k_size, sums);
         --a.count, a.data += a.stride)
      sums += kSums;
    if (a.count == 0) return;
  }
  if (stride == a.k_size && b.stored != nullptr && decodes_to_fp16(*b.stored)) {
    const int64_t group = round_up(ceil_div(kDecoded, stride), 4);
    thread_local Buffer scratch;
    auto* fp16 = scratch.reserve_for<uint16_t>(group * stride);
    for (int64_t j = 0; j < rows.count; j += group) {
      const int64_t count = std::min(group, rows.count - j);
      // Prefetching the next indices saves 7% of the time with 4-bit palettes.
      const std::span<const std::byte> next = stored_bytes_of(b, {rows.first + j + count, count});
      for (size_t byte = 0; byte < next.size(); byte += 64) __builtin_prefetch(&next[byte], 0, 2);
      decode_fp16(*b.stored, b.first + (rows.first + j) * stride, count * stride, fp16);
      HWY_DYNAMIC_DISPATCH(add_fp16_dots)(a.data, a.count, a.stride, fp16, stride, count, a.k_size, sums + j, kSums);
    }
    return;
  }
  alignas(64) float decoded[kDecoded];
  const int64_t chunk = std::min(a.k_size, kDecoded / 4);
  const int64_t group = kDecoded / chunk;
  for (int64_t j = 0; j < rows.count; j += group) {
    const int64_t count = std::min(group, rows.count - j);
    for (int64_t k = 0; k < a.k_size; k += chunk) {
      const int64_t k_size = std::min(chunk, a.k_size - k);
      read_rows(b, {rows.first + j, count}, {k, k_size}, decoded, k_size);
      HWY_DYNAMIC_DISPATCH(add_float_dots)(a.data + k, a.count, a.stride, decoded, k_size, count, k_size, sums + j,
                                           kSums);
    }
  }
}

void add_column_major(ShortSide a, const Matrix& b, Range rows, float* sums) {
  constexpr int64_t kColumns = 8;
  alignas(64) float decoded[kColumns * kSums];
  const float* floats = floats_of(b);
  for (int64_t first = 0; first < a.k_size; first += kColumns) {
    const int64_t k_size = std::min(kColumns, a.k_size - first);
    if (floats == nullptr) read_columns(b, rows, {first, k_size}, decoded, rows.count);
    const float* columns[kColumns];
    for (int64_t k = 0; k < k_size; ++k) {
      const int64_t offset = b.k_offsets != nullptr ? b.k_offsets[first + k] : (first + k) * b.k_stride;
      columns[k] = floats != nullptr ? floats + offset + rows.first : decoded + k * rows.count;
    }
    for (int64_t i = 0; i < a.count; ++i)
      add_multiples(a.data + i * a.stride + first, columns, k_size, rows.count, sums + i * kSums);
  }
}

/// The matrix as plain floats, if that is quicker to read and it may have a prepacked copy.
Matrix readable(const Matmul& problem, Matrix matrix, bool needs_floats) {
  if (matrix.stored == nullptr || !problem.may_prepack || !may_prepack(*matrix.stored, Prepack::kGemm) ||
      !is_float(matrix.stored->dtype))
    return matrix;
  if (!needs_floats && fp16_of(matrix) != nullptr) return matrix;
  matrix.data = static_cast<const float*>(words_of(*matrix.stored)) + matrix.first;
  matrix.stored = nullptr;
  return matrix;
}

void run_gemv(const Context& context, const Gemv& gemv, const Equalization* equalization) {
  const Matmul& problem = gemv.problem;
  const ShortSide a{
      .data = gemv.x, .count = problem.m, .stride = gemv.x_stride, .k_size = problem.k, .equalization = equalization};
  const bool quantizes = a.equalization != nullptr;
  const Matrix b = quantizes ? problem.b : readable(problem, problem.b, !is_row_major(problem.b));
  // Reading a weight from L3 or from memory takes as long as about four multiplications.
  const int threads = threads_for(context, (problem.b.stored == nullptr ? 1 : 4) * problem.n * problem.k);
  // Each thread gets long pieces, since the hardware prefetcher takes a while to start in each.
  const int64_t grain = std::clamp<int64_t>(problem.n / threads / 16 * 16, 16, 4 * kSums);
  parallel_ranges(threads, problem.n, grain, [&](int64_t begin, int64_t end) {
    if (threads > 1) note_reading(stored_bytes_of(b, {begin, end - begin}));
    float sums[kMaxGemvRows * kSums];
    for (int64_t first = begin; first < end; first += kSums) {
      const Range rows{first, std::min(kSums, end - first)};
      const Tile tile{0, a.count, rows.first, rows.count};
      start_sums(problem, tile, sums, kSums);
      (is_row_major(b) ? add_row_major : add_column_major)(a, b, rows, sums);
      store_sums(problem, gemv.is_swapped, tile, sums, kSums);
    }
  });
}

}  // namespace

void add_multiples(const float* factors, const float* const* rows, int64_t k_size, int64_t count, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_all_multiples)(factors, rows, k_size, count, sums);
}

Gemv::Gemv(const Matmul& given) : is_swapped(swaps(given)), problem(is_swapped ? swapped(given) : given) {
  // The kernels keep their sums on the stack, so a method that was chosen for other sizes must not reach them.
  if (problem.m > kMaxGemvRows) fail("a GEMV was chosen for a result of {} by {}", given.m, given.n);
  const Matrix a = readable(problem, problem.a, true);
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
  const Equalization& equalization = equalization_of(context, gemv.problem.b, gemv.problem.n, gemv.problem.k);
  run_gemv(context, gemv, equalization.integer_channels.empty() ? &equalization : nullptr);
}

}  // namespace milrun::kernels
#endif
