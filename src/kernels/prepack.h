// Prepacked weights: copies in the layout that a kernel reads fastest. Without one, a kernel decodes the weights from
// their file on every call. Copies cost memory, so the caller decides which are allowed; each is made on first use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/constant.h"

namespace milrun::kernels {

enum class Prepack : std::uint8_t {
  /// The GEMM's panels. For a GEMV it is the weights as floats, and for a 3 by 3 convolution their Winograd transform.
  kGemm,
  /// 4-bit weights, interleaved for the int4 GEMV.
  kInt4Gemv,
};

struct PrepackedCopy {
  Prepack layout;
  int64_t bytes;   ///< At most.
  bool is_urgent;  ///< Without it, the call needs a slower method, and not just to decode the weights.
};

/// How a call will use a weight.
struct WeightUse {
  /// The rows of activations that a linear layer or a convolution multiplies it by. kUnknownDim stands for many.
  int64_t rows = kUnknownDim;
  bool is_nhwc_filter = false;  ///< Of a convolution whose channels are last.
  bool may_quantize = false;    ///< As the function of that name says of the call's Arithmetic.
};

/// The copies that would make such a call quicker.
std::vector<PrepackedCopy> prepacked_copies(const Constant& weight, const WeightUse& use);

/// Lets the kernels keep a copy for as long as the weight lives.
void allow_prepack(const Constant& weight, Prepack layout);
bool may_prepack(const Constant& weight, Prepack layout);

/// For the kernels: memory for a prepacked copy, aligned to a cache line. Every call reads them
/// all, so successive copies share huge pages and miss the TLB less. That saves MiniLM and ResNet-18 1.3% of their
/// time.
std::shared_ptr<std::byte> allocate_prepacked(int64_t bytes);

}  // namespace milrun::kernels
