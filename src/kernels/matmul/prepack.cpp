#include "kernels/prepack.h"

#include <algorithm>
#include <utility>

#include "core/buffer.h"
#include "core/checked.h"
#include "kernels/conv.h"
#include "kernels/matmul/methods.h"

namespace milrun::kernels {
namespace {

/// Its presence in a weight's cache is the permission.
template <Prepack kLayout>
struct Allowed {};

/// For each weight. A GEMV widens it to a float, and Winograd's methods make 16 or 36 points of 9 weights.
double gemm_copy_bytes(const Shape& weight, const WeightUse& use) {
  const bool has_many_rows = use.rows > kMaxGemvRows;
  // Each block of a row also has a scale and a start.
  const double packed = use.may_quantize ? 2.1 : 4;
  if (!use.is_nhwc_filter || weight.rank() < 4 || weight.slice(weight.rank() - 2, weight.rank()) != Shape{3, 3} ||
      (use.rows != kUnknownDim && use.rows < kLeastWinogradOutputs))
    return has_many_rows ? packed : 4;
  return use.may_quantize && weight.count() <= kMostWinograd4Weights ? 16 : packed * 16 / 9;
}

}  // namespace

std::vector<PrepackedCopy> prepacked_copies(const Constant& weight, const WeightUse& use) {
  std::vector<PrepackedCopy> copies;
  if (use.may_quantize && use.rows != kUnknownDim && use.rows <= kMaxGemvRows) {
    if (const int64_t bytes = gemv_int4_bytes(weight); bytes > 0) copies.push_back({Prepack::kInt4Gemv, bytes, true});
  }
  const double bytes = static_cast<double>(weight.shape.count()) * gemm_copy_bytes(weight.shape, use);
  const bool has_taps = use.is_nhwc_filter && weight.shape.count(2, weight.shape.rank()) > 1;
  copies.push_back({Prepack::kGemm, static_cast<int64_t>(std::min(bytes, 0x1p62)), has_taps});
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

std::shared_ptr<std::byte> allocate_prepacked(int64_t bytes) {
  constexpr int64_t kChunk = int64_t{8} << 20;
  // A tiny model should not pay for clearing a huge page.
  constexpr int64_t kLeastToOpen = int64_t{64} << 10;
  thread_local std::weak_ptr<Buffer> open_chunk;
  thread_local int64_t used = 0;

  const int64_t size = round_up(bytes, kCacheLine);
  std::shared_ptr<Buffer> chunk = size <= kChunk / 4 && used + size <= kChunk ? open_chunk.lock() : nullptr;
  const bool is_shared = chunk != nullptr || (size >= kLeastToOpen && size <= kChunk / 4);
  if (chunk == nullptr) {
    chunk = std::make_shared<Buffer>(is_shared ? kChunk : size);
    if (is_shared) {
      open_chunk = chunk;
      used = 0;
    }
  }
  std::byte* memory = chunk->as<std::byte>() + (is_shared ? std::exchange(used, used + size) : 0);
  // Threads that fault on one huge page together each clear a page of their own, so this thread faults them in first.
  // Without that, the first call of a model with 26 MB of weights takes four times as long in a virtual machine.
  for (int64_t left = size; left > 0; left -= int64_t{kHugePage}) memory[left - 1] = {};
  if (size > 0) memory[0] = {};
  return {chunk, memory};
}

}  // namespace milrun::kernels
