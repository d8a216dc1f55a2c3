// Chooses the method of a matmul and runs it. matmul/methods.h says which file has each method.
#include "kernels/matmul.h"

#include <algorithm>

#include "kernels/matmul/methods.h"
#include "kernels/matmul/micro_kernels.h"
#include "kernels/matrix.h"

namespace milrun::kernels {
namespace {

MatmulMethod choose_gemv(Arithmetic arithmetic, const Matmul& problem) {
  if (!may_quantize(arithmetic)) return MatmulMethod::kGemv;
  const bool is_swapped = Gemv::swaps(problem);
  const Matrix& weights = is_swapped ? problem.a : problem.b;
  if (suits_gemv_int4(weights, is_swapped ? problem.m : problem.n, problem.k)) return MatmulMethod::kGemvInt4;
  return suits_gemv_affine(weights, problem.k) ? MatmulMethod::kGemvAffine : MatmulMethod::kGemv;
}

/// Quantizing an activation costs about as much as 5 multiplications, and scaling a sum as 3, so it pays only for
/// enough channels and a long enough K.
bool quantizing_pays(const Matmul& problem) {
  constexpr int64_t kLeastChannels = 16;
  constexpr int64_t kLeastK = 16;
  constexpr int64_t kLeastWeights = 1024;
  const bool is_a = problem.a.stored != nullptr;
  if (is_a == (problem.b.stored != nullptr)) return false;
  const int64_t channels = is_a ? problem.m : problem.n;
  if (channels < kLeastChannels || problem.k < kLeastK || channels * problem.k < kLeastWeights) return false;
  // With no negative weight, as in a mel filter bank, nothing cancels, so fp16 gets even the faintest band right.
  // Integers would quantize that band to 0.
  return has_negative(*(is_a ? problem.a : problem.b).stored);
}

bool has_source(const Matmul& problem) { return problem.a.source != nullptr || problem.b.source != nullptr; }

bool is_gemv(const Matmul& problem) { return std::min(problem.m, problem.n) <= kMaxGemvRows && !has_source(problem); }

/// Whether these activations rule out the quantized GEMMs, which would add noise where fp16 has none.
bool must_be_exact(const Context& context, const Matmul& problem) {
  return context.arithmetic != Arithmetic::kAsInt8 && has_exact_terms(problem);
}

/// Returns false, with the result unspecified, if the method declines the values. The last resort is then fp32.
bool run_method(MatmulMethod method, const Context& context, const Matmul& problem) {
  switch (method) {
    case MatmulMethod::kSparse:
      return matmul_sparse(context, problem);
    case MatmulMethod::kGemvInt4:
    case MatmulMethod::kGemvAffine: {
      // The affine kernel has a scale for every 8 activations and not every 32, so it may take what the other declines.
      const Gemv operands(problem);
      if (method == MatmulMethod::kGemvAffine || !gemv_int4(context, operands)) gemv_affine(context, operands);
      return true;
    }
    case MatmulMethod::kTernaryLut:
      return !must_be_exact(context, problem) &&
             (gemm_ternary_lut(context, problem) || gemm_quantized(context, problem));
    case MatmulMethod::kGemmInt16:
    case MatmulMethod::kGemmInt8:
      return !must_be_exact(context, problem) && gemm_quantized(context, problem);
    case MatmulMethod::kGemmExactInt8:
      gemm_exact_int8(context, problem);
      return true;
    case MatmulMethod::kGemv:
      gemv_fp32(context, Gemv(problem));
      return true;
    case MatmulMethod::kGemmFp32:
      gemm_fp32(context, problem);
      return true;
  }
  return false;
}

}  // namespace

void start_sums(const Matmul& problem, const Tile& tile, float* sums, int64_t stride) {
  for (int64_t i = 0; i < tile.rows; ++i, sums += stride) {
    std::fill_n(sums, tile.columns, problem.row_bias != nullptr ? problem.row_bias[tile.row + i] : 0.0F);
    if (problem.column_bias != nullptr)
      std::transform(sums, sums + tile.columns, problem.column_bias + tile.column, sums, std::plus());
  }
}

void store_sums(const Matmul& problem, bool is_swapped, const Tile& tile, const float* sums, int64_t stride) {
  const Tile place = is_swapped ? Tile{tile.column, tile.columns, tile.row, tile.rows} : tile;
  float* out = problem.out + place.row * problem.out_stride + place.column;
  if (is_swapped) {
    transpose(sums, stride, tile.rows, tile.columns, out, problem.out_stride);
  } else {
    for (int64_t i = 0; i < tile.rows; ++i) std::copy_n(sums + i * stride, tile.columns, out + i * problem.out_stride);
  }
  if (problem.epilogue != nullptr) (*problem.epilogue)(place);
}

std::string_view to_string(MatmulMethod method) {
  switch (method) {
    case MatmulMethod::kSparse:
      return "sparse";
    case MatmulMethod::kGemv:
      return "gemv";
    case MatmulMethod::kGemvAffine:
      return "gemv-affine";
    case MatmulMethod::kGemvInt4:
      return "gemv-int4";
    case MatmulMethod::kTernaryLut:
      return "ternary-lut";
    case MatmulMethod::kGemmInt16:
      return "gemm-int16";
    case MatmulMethod::kGemmInt8:
      return "gemm-int8";
    case MatmulMethod::kGemmExactInt8:
      return "gemm-exact-int8";
    case MatmulMethod::kGemmFp32:
      break;
  }
  return "gemm-fp32";
}

MatmulMethod choose_method(Arithmetic arithmetic, const Matmul& problem) {
  if (problem.m == 0 || problem.n == 0 || problem.k == 0) return MatmulMethod::kGemmFp32;
  if (!has_source(problem) && suits_sparse(problem)) return MatmulMethod::kSparse;
  if (is_gemv(problem)) return choose_gemv(arithmetic, problem);
  if (may_quantize(arithmetic) && suits_exact_int8(problem)) return MatmulMethod::kGemmExactInt8;
  if (!may_quantize(arithmetic) || !quantizing_pays(problem)) return MatmulMethod::kGemmFp32;
  if (!has_source(problem) && suits_ternary_lut(problem)) return MatmulMethod::kTernaryLut;
  const MicroKernels& kernels = micro_kernels();
  if (arithmetic == Arithmetic::kAsInt8 && kernels.int8.gemm != nullptr) return MatmulMethod::kGemmInt8;
  return kernels.int16.gemm != nullptr ? MatmulMethod::kGemmInt16 : MatmulMethod::kGemmFp32;
}

void matmul(const Context& context, const Matmul& problem) {
  if (problem.m == 0 || problem.n == 0) return;
  if (problem.k == 0) {
    const Tile all{0, problem.m, 0, problem.n};
    start_sums(problem, all, problem.out, problem.out_stride);
    if (problem.epilogue != nullptr) (*problem.epilogue)(all);
    return;
  }
  const MatmulMethod method = problem.method ? *problem.method : choose_method(context.arithmetic, problem);
  if (run_method(method, context, problem)) return;
  Matmul exact = problem;
  exact.may_prepack = false;
  run_method(is_gemv(problem) ? MatmulMethod::kGemv : MatmulMethod::kGemmFp32, context, exact);
}

}  // namespace milrun::kernels
