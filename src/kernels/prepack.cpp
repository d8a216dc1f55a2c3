#include "kernels/prepack.h"

#include "core/checked.h"
#include "kernels/conv/winograd.h"
#include "kernels/matmul/interleaved.h"
#include "kernels/matmul/methods.h"

namespace milrun::kernels {
namespace {

/// Its presence in a weight's cache is the permission.
template <Prepack kLayout>
struct Allowed {};

bool may_use_winograd(const Shape& weight, int64_t conv_outputs) {
  return weight.rank() >= 4 && weight.slice(weight.rank() - 2, weight.rank()) == Shape{3, 3} &&
         (conv_outputs == kUnknownDim || conv_outputs >= kLeastWinogradOutputs);
}

}  // namespace

std::vector<PrepackedCopy> prepacked_copies(const Constant& weight, const WeightUse& use) {
  std::vector<PrepackedCopy> copies;
  if (use.may_quantize && use.rows != kUnknownDim && use.rows <= kMaxGemvRows) {
    if (const int64_t bytes = interleaved_bytes(weight); bytes > 0) copies.push_back({Prepack::kInt4Gemv, bytes});
  }
  const int64_t bytes_each = may_use_winograd(weight.shape, use.conv_outputs) ? kWinogradBytes : int64_t{sizeof(Word)};
  copies.push_back({Prepack::kGemm, checked_mul(weight.shape.count(), bytes_each)});
  return copies;
}

void allow_prepack(const Constant& weight, Prepack layout) {
  if (layout == Prepack::kGemm) {
    weight.derived.get<Allowed<Prepack::kGemm>>([] { return Allowed<Prepack::kGemm>{}; });
  } else {
    weight.derived.get<Allowed<Prepack::kInt4Gemv>>([] { return Allowed<Prepack::kInt4Gemv>{}; });
  }
}

bool may_prepack(const Constant& weight, Prepack layout) {
  if (layout == Prepack::kGemm) return weight.derived.find<Allowed<Prepack::kGemm>>() != nullptr;
  return weight.derived.find<Allowed<Prepack::kInt4Gemv>>() != nullptr;
}

}  // namespace milrun::kernels
