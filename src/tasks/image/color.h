// Colour profiles and transparency.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "tasks/image/image.h"

namespace milrun::tasks {

/// CMYK becomes RGBA. As in viewers, a profile that is damaged or is for another kind of pixel counts as none.
void convert_to_srgb(Image& image, std::string_view profile);

/// An ICC profile with sRGB's tone curve and other primaries: the x and y of red, green, blue and white.
std::string profile_of_primaries(const std::array<float, 8>& xy);

/// Divides the colours by alpha.
void unpremultiply(Image& image);

/// Lays the image on white; or, if much of its outline would vanish there, on black or else on gray.
void flatten_alpha(Image& image);

}  // namespace milrun::tasks
