#include "diagnose/difference.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/copy.h"
#include "kernels/decode.h"

namespace milrun::diagnose {
namespace {

/// Counts a pair in which the reference is a mask, or either side is not finite.
void add_extreme(double reference, double tested, Difference& sum) {
  const bool is_mask = std::isfinite(reference) && reference <= kMaskLevel;
  sum.masked += is_mask;
  sum.reference_not_finite += !std::isfinite(reference);
  sum.nans += std::isnan(tested);
  sum.infinite += std::isinf(tested);
  sum.positive_infinite += std::isinf(tested) && tested > 0;
  const bool agree = reference == tested || (std::isnan(reference) && std::isnan(tested)) ||
                     (reference <= kMaskLevel && tested <= kMaskLevel);
  if (!agree) ++(std::isfinite(tested) ? sum.newly_finite : sum.newly_non_finite);
}

template <class Reference, class Tested>
Difference measure_elements(const Reference* references, const Tested* testeds, int64_t count) {
  Difference sum{.count = count};
  for (int64_t i = 0; i < count; ++i) {
    const double reference = references[i];
    const double tested = testeds[i];
    const bool is_in_range = std::isfinite(reference) && reference > kMaskLevel;
    if (is_in_range) {
      const double magnitude = std::abs(reference);
      sum.low = std::min(sum.low, reference);
      sum.high = std::max(sum.high, reference);
      if (magnitude < sum.smallest && magnitude != 0) sum.smallest = magnitude;
      sum.tiny += static_cast<int>(magnitude < 16 * kSmallestFp16) - static_cast<int>(magnitude == 0);
      sum.below_fp16 += static_cast<int>(magnitude <= kSmallestFp16 / 2) - static_cast<int>(magnitude == 0);
    }
    sum.zeros += tested == 0;
    if (!is_in_range || !std::isfinite(tested)) [[unlikely]] {
      add_extreme(reference, tested, sum);
      continue;
    }
    const double error = std::abs(tested - reference);
    sum.flushed += static_cast<int>(tested == 0) & static_cast<int>(reference != 0);
    sum.unequal += static_cast<int>(error != 0);
    sum.signal += reference * reference;
    sum.tested_signal += tested * tested;
    sum.noise += error * error;
    sum.largest_error = std::max(sum.largest_error, error);
  }
  return sum;
}

template <class Reference>
Difference measure_against(const Reference* references, const TensorRef& tested) {
  return tested.is_float() ? measure_elements(references, tested.floats(), tested.count())
                           : measure_elements(references, tested.ints(), tested.count());
}

}  // namespace

void Difference::merge(const Difference& other) {
  using D = Difference;
  for (const auto counter :
       {&D::count, &D::masked, &D::below_fp16, &D::tiny, &D::reference_not_finite, &D::infinite, &D::positive_infinite,
        &D::nans, &D::zeros, &D::flushed, &D::newly_non_finite, &D::newly_finite, &D::unequal}) {
    this->*counter += other.*counter;
  }
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  smallest = std::min(smallest, other.smallest);
  signal += other.signal;
  tested_signal += other.tested_signal;
  noise += other.noise;
  largest_error = std::max(largest_error, other.largest_error);
}

double Difference::peak() const { return has_range() ? std::max(std::abs(low), std::abs(high)) : 0; }

double Difference::relative_error() const { return largest_error == 0 ? 0 : largest_error / peak(); }

std::optional<double> Difference::snr_db() const {
  if (nans > 0 || newly_non_finite > 0 || newly_finite > 0) return std::nullopt;
  return noise == 0 ? kExactDb : std::clamp(10 * std::log10(signal / noise), -kExactDb, kExactDb);
}

std::optional<double> Difference::cosine() const {
  if (!snr_db()) return std::nullopt;
  if (noise == 0) return 1;
  if (signal == 0 || tested_signal == 0) return 0;
  return std::clamp((signal + tested_signal - noise) / (2 * std::sqrt(signal * tested_signal)), -1.0, 1.0);
}

Difference measure(const TensorRef& reference, const TensorRef& tested) {
  if (reference.count() == 0) return {};
  if (!reference.is_dense()) return measure(view_of(copy_of(reference)), tested);
  if (!tested.is_dense()) return measure(reference, view_of(copy_of(tested)));
  return reference.is_float() ? measure_against(reference.floats(), tested) : measure_against(reference.ints(), tested);
}

Difference measure(const Tensor& reference, const Tensor& tested) {
  return measure(view_of(widened(reference)), view_of(widened(tested)));
}

Difference measure(const Constant& reference, const Constant& tested) {
  constexpr int64_t kChunk = 1 << 14;
  const int64_t count = reference.shape.count();
  const bool is_same = &reference == &tested;
  std::vector<float> references(std::min(count, kChunk));
  std::vector<float> testeds(references.size());
  Difference sum;
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t length = std::min(kChunk, count - first);
    kernels::decode_floats(reference, first, length, references.data());
    if (!is_same) kernels::decode_floats(tested, first, length, testeds.data());
    sum.merge(measure_elements(references.data(), (is_same ? references : testeds).data(), length));
  }
  return sum;
}

Tensor copy_of(const TensorRef& tensor) {
  Tensor copy(tensor.is_float() ? DType::kFp32 : DType::kInt32, tensor.shape.to_vector());
  if (copy.size() > 0) kernels::copy({}, tensor, view_of(copy));
  return copy;
}

Tensor widened(const Tensor& tensor) { return tensor.dtype() == DType::kInt32 ? tensor : tensor.to(DType::kFp32); }

TensorRef view_of(const Tensor& wide) { return TensorRef::dense(wide.dtype(), Shape::of(wide.shape()), wide.data()); }

}  // namespace milrun::diagnose
