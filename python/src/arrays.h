// Tensors to and from NumPy arrays, without copies.
#pragma once

#include <nanobind/ndarray.h>

#include "milrun/tensor.h"
#include "text.h"

namespace milrun::python {

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// A tensor on the array's elements, valid for as long as `array` is.
Tensor borrow(const Array& array);

/// A NumPy array that keeps the tensor's elements alive.
nb::object to_array(const Tensor& tensor);

}  // namespace milrun::python
