// What one pass over two versions of a tensor tells: the range of one, and how far the other strays from it.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "core/constant.h"
#include "milrun/tensor.h"

namespace milrun::diagnose {

inline constexpr double kLargestHalf = 65504;
inline constexpr double kLeastHalf = 0x1p-24;
/// Values at or below this are masks, made from the lowest fp32. To become -inf loses nothing of them.
inline constexpr double kMaskLevel = -1e30;
/// Stands for tensors that are identical.
inline constexpr double kExactDb = 200;

struct Difference {
  int64_t count = 0;

  // Of the reference. The range leaves out masks and whatever is not finite.
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double least = std::numeric_limits<double>::infinity();  ///< The smallest magnitude but zero.
  int64_t masked = 0;
  int64_t vanishing = 0;  ///< Not zero, but nearer to it than to any other fp16.
  int64_t faint = 0;      ///< Not zero, but so small that fp16 keeps four bits of it at most.
  int64_t reference_not_finite = 0;

  // Of the tested tensor.
  int64_t infinite = 0;
  int64_t positive_infinite = 0;
  int64_t nans = 0;
  int64_t zeros = 0;

  int64_t flushed = 0;  ///< Zero, where the reference is not.
  int64_t broken = 0;   ///< Infinite or NaN, where the reference is something else.
  int64_t mended = 0;   ///< Finite, where the reference is not.
  int64_t unequal = 0;  ///< Both are finite, and they differ.

  // Over the elements that are finite in both.
  double signal = 0;
  double noise = 0;
  double largest_error = 0;

  void merge(const Difference& other);

  bool has_range() const { return low <= high; }
  /// The largest magnitude in the reference's range.
  double peak() const;
  /// The largest error as a share of the peak.
  double relative_error() const;
  /// None if there is a NaN, or an infinity on one side only.
  std::optional<double> snr_db() const;
};

/// The tensors have equally many elements, and any strides.
Difference measure(const TensorRef& reference, const TensorRef& tested);
Difference measure(const Tensor& reference, const Tensor& tested);
/// Decodes a strip at a time, so that no weight is ever held whole.
Difference measure(const Constant& reference, const Constant& tested);

/// A dense copy, as fp32 or int32.
Tensor copy_of(const TensorRef& tensor);
/// `tensor` as fp32, unless it is int32.
Tensor widened(const Tensor& tensor);
/// A view of what `copy_of` or `widened` gave.
TensorRef view_of(const Tensor& wide);

}  // namespace milrun::diagnose
