#pragma once

#include <vector>

#include "core/tensor_ref.h"
#include "support/property.h"

namespace milrun::test {

/// Normal floats, often with gaps after some axes, as a slice of a larger tensor has.
class PaddedTensor {
 public:
  PaddedTensor(Trial& trial, const Shape& shape) : shape_(shape), strides_(shape) {
    int64_t size = Trial::one_of({1, 1, 1, 1, 1, 2});
    const bool has_gaps = Trial::flip();
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      strides_[axis] = size;
      size *= shape[axis] + (has_gaps ? Trial::between(0, 1) : 0);
    }
    values = trial.normal(size);
  }

  TensorRef ref(DType dtype = DType::kFp32) { return {{dtype, shape_}, strides_, values.data()}; }

  /// The element at a position of any shape that this one broadcasts to.
  float at(const Shape& index) const {
    int64_t offset = 0;
    const int skipped = index.rank() - shape_.rank();
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (shape_[axis] != 1) offset += index[skipped + axis] * strides_[axis];
    }
    return values[offset];
  }

  std::vector<float> values;

 private:
  Shape shape_;
  Shape strides_;
};

/// Up to four axes, some empty, short or long, and few elements in all, but at times enough for several threads.
inline Shape any_shape() {
  Shape shape;
  int64_t room = Trial::one_of({40, 600, 600, 600, 600, 600, 600, 20000});
  for (int64_t rank = Trial::between(0, 4); rank > 0; --rank) {
    const int64_t size =
        Trial::between(0, 30) == 0 ? 0 : Trial::between(1, std::min(room, Trial::one_of<int64_t>({3, 40, 3000})));
    shape.insert(static_cast<int>(Trial::between(0, shape.rank())), size);
    room /= std::max<int64_t>(size, 1);
  }
  return shape;
}

}  // namespace milrun::test
