#pragma once

#include <cstddef>

#include "milrun/buffers.h"

namespace milrun {

/// Throws unless the layout is sound and its elements lie within `size` bytes.
void check_array(const ArrayLayout& layout, const void* data, std::size_t size);

/// As from_array, but a dense and aligned array is borrowed.
Tensor view_array(const ArrayLayout& layout, const void* data, std::size_t size);

}  // namespace milrun
