// Compares a tested tensor with a reference in one pass: the reference's range, the error, and counts of the elements
// that fp16 cannot hold.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "core/constant.h"
#include "milrun/tensor.h"

namespace milrun::diagnose {

inline constexpr double kLargestFp16 = 65504;
inline constexpr double kSmallestFp16 = 0x1p-24;
/// A value at or below this is taken for a mask that was made from the lowest fp32. It does its job as -inf too.
inline constexpr double kMaskLevel = -1e30;
/// The accuracy that is reported for identical tensors.
inline constexpr double kExactDb = 200;

struct Difference {
  int64_t count = 0;

  // Of the reference. The range leaves out masks and whatever is not finite.
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double smallest = std::numeric_limits<double>::infinity();  ///< The smallest magnitude other than zero.
  int64_t masked = 0;                                         ///< Finite, and at or below kMaskLevel.
  int64_t below_fp16 = 0;                                     ///< Not zero, but rounds to zero in fp16.
  int64_t tiny = 0;  ///< Not zero, but so small that fp16 keeps four bits of it at most.
  int64_t reference_not_finite = 0;

  // Of the tested tensor.
  int64_t infinite = 0;
  int64_t positive_infinite = 0;
  int64_t nans = 0;
  int64_t zeros = 0;

  // Of the tested tensor against the reference.
  int64_t flushed = 0;           ///< Zero, where the reference is not.
  int64_t newly_non_finite = 0;  ///< Infinite or NaN, where the reference is something else.
  int64_t newly_finite = 0;      ///< Finite, where the reference is not.
  int64_t unequal = 0;           ///< Both are finite, and they differ.

  // Over the elements that are finite in both.
  double signal = 0;
  double tested_signal = 0;
  double noise = 0;
  double largest_error = 0;

  void merge(const Difference& other);

  bool has_range() const { return low <= high; }
  /// The largest magnitude in the reference's range.
  double peak() const;
  /// The largest error as a share of the peak.
  double relative_error() const;
  /// The signal-to-noise ratio. There is none if there is a NaN, or an infinity on one side only.
  std::optional<double> snr_db() const;
  /// Of the angle between the tensors. There is none in the same cases.
  std::optional<double> cosine() const;
};

/// The tensors have equally many elements, and any strides.
Difference measure(const TensorRef& reference, const TensorRef& tested);
Difference measure(const Tensor& reference, const Tensor& tested);
/// Decodes the constants in chunks, so that no weight is ever held whole.
Difference measure(const Constant& reference, const Constant& tested);

/// A dense copy, as fp32 or int32.
Tensor copy_of(const TensorRef& tensor);
/// `tensor` as fp32, unless it is int32.
Tensor widened(const Tensor& tensor);
/// A view of what `copy_of` or `widened` gave.
TensorRef view_of(const Tensor& wide);

}  // namespace milrun::diagnose
