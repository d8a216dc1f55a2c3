#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/tensor_ref.h"

namespace milrun::ops {

/// The value of a MIL list. Copies are cheap and independent: they share a tree, of which a write copies one path.
class TensorList {
 public:
  /// `element` may have unknown dimensions. A list that cannot grow refuses writes past `length`.
  TensorList(const TensorType& element, int64_t length, bool can_grow);

  DType dtype() const { return element_.dtype; }
  int64_t length() const { return length_; }

  /// The shape of a place that was never written: the declared one, or else that of the latest write.
  const Shape& blank_shape() const;
  /// Valid while this list is unchanged. A place that was never written holds zeros.
  TensorRef read(int64_t index) const;
  /// Keeps a copy of `value`, which may have any strides.
  void write(int64_t index, const TensorRef& value);

 private:
  struct Branch;
  struct Leaf;

  TensorType element_;
  std::optional<Shape> blank_shape_;
  int64_t length_;
  bool can_grow_;
  int height_ = 0;                    ///< The levels of branches above the leaves.
  std::shared_ptr<const void> root_;  ///< A Branch, or a Leaf at height 0.
};

}  // namespace milrun::ops
