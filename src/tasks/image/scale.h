// Makes a model's image from a decoded one, or straight from a JPEG file.
#pragma once

#include "tasks/image/decoders.h"
#include "tasks/image/framing.h"
#include "tasks/image/image.h"

namespace milrun::tasks {

Image scale_to_frame(const Image& image, const Placement& placement, const Framing& framing);

/// The same for a file of which only the header has been read, with one of Pillow's filters. A colour profile is
/// applied after the scaling, since on all the pixels it would take longer than the decoding.
Image scale_to_frame(JpegRows& rows, const Placement& placement, const Framing& framing);

/// With the bilinear filter, and black borders.
Image resize(const Image& image, Size frame, Scaling scaling = Scaling::kStretch);

}  // namespace milrun::tasks
