#pragma once

#include <cstddef>

#include "milrun/buffers.h"

namespace milrun {

/// Throws unless the layout is sound, its pixels lie within `size` bytes, and they suit an image of that colour layout.
void check_pixels(const PixelLayout& layout, const void* data, std::size_t size, ColorLayout color);

}  // namespace milrun
