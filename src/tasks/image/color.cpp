#include "tasks/image/color.h"

#include <lcms2.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

namespace milrun::tasks {
namespace {

using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;
using Transform = std::unique_ptr<void, decltype(&cmsDeleteTransform)>;
using Layout = Image::Layout;

Profile srgb_profile() { return {cmsCreate_sRGBProfile(), cmsCloseProfile}; }

/// To RGBA, whose alpha it leaves alone. Null if the profile cannot be used.
Transform transform_from(const Profile& profile, cmsUInt32Number format) {
  return {cmsCreateTransform(profile.get(), format, srgb_profile().get(), TYPE_RGBA_8, INTENT_PERCEPTUAL, 0),
          cmsDeleteTransform};
}

/// Most profiles are some maker's sRGB, which must leave the pixels exactly as they are.
bool is_rounding_error(int before, int after) { return std::abs(before - after) <= 1; }

void apply_rgb_profile(Image& image, const Profile& profile) {
  const Transform transform = transform_from(profile, TYPE_RGBA_8);
  if (!transform) return;
  constexpr int kLevels = 16;
  std::vector<std::uint8_t> colors;
  for (int i = 0; i < kLevels * kLevels * kLevels; ++i) {
    for (const int level : {i, i / kLevels, i / kLevels / kLevels, 0})
      colors.push_back(level % kLevels * 255 / (kLevels - 1));
  }
  std::vector<std::uint8_t> converted = colors;
  cmsDoTransform(transform.get(), colors.data(), converted.data(), colors.size() / Image::kPixelBytes);
  if (std::ranges::equal(colors, converted, is_rounding_error)) return;
  if (image.layout() == Layout::kGrayFloat) round_gray(image);
  cmsDoTransform(transform.get(), image.data(), image.data(), image.count());
}

void apply_gray_profile(Image& image, const Profile& profile) {
  const Transform transform = transform_from(profile, TYPE_GRAY_8);
  if (!transform) return;
  std::array<std::uint8_t, 256> levels{};
  std::iota(levels.begin(), levels.end(), 0);
  std::array<std::array<std::uint8_t, Image::kPixelBytes>, levels.size()> colors{};
  cmsDoTransform(transform.get(), levels.data(), colors.data(), levels.size());
  if (std::ranges::all_of(levels, [&](int level) { return is_rounding_error(level, colors[level][1]); })) return;
  if (image.layout() == Layout::kGrayFloat) round_gray(image);
  image.for_each_pixel([&](std::uint8_t* pixel) {
    for (int channel = 0; channel < Image::kAlpha; ++channel) pixel[channel] = colors[pixel[channel]][1];
  });
}

void convert_inks(Image& image, const Profile& profile) {
  const Transform transform = profile ? transform_from(profile, TYPE_CMYK_8) : Transform(nullptr, cmsDeleteTransform);
  if (transform) cmsDoTransform(transform.get(), image.data(), image.data(), image.count());
  image.for_each_pixel([&](std::uint8_t* pixel) {
    constexpr int kBlack = 3;
    for (int ink = 0; ink < kBlack && !transform; ++ink)
      pixel[ink] = ((255 - pixel[ink]) * (255 - pixel[kBlack]) + 127) / 255;
    pixel[Image::kAlpha] = 255;
  });
  image.set_layout(Layout::kRgba);
}

/// The outline is where alpha changes from one pixel to the next, and it has the colour of the more opaque one.
int background_for(const Image& image) {
  constexpr int kLeastContrast = 32;
  int64_t outline = 0;
  int64_t near_white = 0;
  int64_t near_black = 0;
  const auto add_edge = [&](const std::uint8_t* a, const std::uint8_t* b) {
    const int alpha_change = a[Image::kAlpha] - b[Image::kAlpha];
    if (alpha_change == 0) return;
    const std::uint8_t* color = alpha_change > 0 ? a : b;
    const auto [low, high] = std::minmax({color[0], color[1], color[2]});
    outline += std::abs(alpha_change);
    if (low > 255 - kLeastContrast) near_white += std::abs(alpha_change);
    if (high < kLeastContrast) near_black += std::abs(alpha_change);
  };
  for (int64_t y = 0; y < image.height(); ++y) {
    for (int64_t x = 0; x < image.width(); ++x) {
      if (x > 0) add_edge(image.pixel(x - 1, y), image.pixel(x, y));
      if (y > 0) add_edge(image.pixel(x, y - 1), image.pixel(x, y));
    }
  }
  if (near_white <= outline / 4) return 255;
  return near_black <= outline / 4 ? 0 : 128;
}

}  // namespace

void convert_to_srgb(Image& image, std::string_view profile) {
  const Profile opened(profile.empty() ? nullptr : cmsOpenProfileFromMem(profile.data(), profile.size()),
                       cmsCloseProfile);
  if (image.layout() == Layout::kCmyk) return convert_inks(image, opened);
  if (opened && cmsGetColorSpace(opened.get()) == cmsSigRgbData) apply_rgb_profile(image, opened);
  if (opened && cmsGetColorSpace(opened.get()) == cmsSigGrayData) apply_gray_profile(image, opened);
}

std::string profile_of_primaries(const std::array<float, 8>& xy) {
  const Profile srgb = srgb_profile();
  auto* curve = static_cast<cmsToneCurve*>(cmsReadTag(srgb.get(), cmsSigRedTRCTag));
  const std::array curves{curve, curve, curve};
  const cmsCIExyYTRIPLE primaries{{xy[0], xy[1], 1}, {xy[2], xy[3], 1}, {xy[4], xy[5], 1}};
  const cmsCIExyY white{xy[6], xy[7], 1};
  const Profile profile(cmsCreateRGBProfile(&white, &primaries, curves.data()), cmsCloseProfile);
  cmsUInt32Number size = 0;
  if (!profile || cmsSaveProfileToMem(profile.get(), nullptr, &size) == 0) return {};
  std::string bytes(size, '\0');
  cmsSaveProfileToMem(profile.get(), bytes.data(), &size);
  return bytes;
}

void unpremultiply(Image& image) {
  image.for_each_pixel([](std::uint8_t* pixel) {
    const int alpha = pixel[Image::kAlpha];
    for (int channel = 0; channel < Image::kAlpha && alpha > 0; ++channel)
      pixel[channel] = std::min((pixel[channel] * 255 + alpha / 2) / alpha, 255);
  });
}

void flatten_alpha(Image& image) {
  std::uint8_t least_alpha = 255;
  image.for_each_pixel([&](const std::uint8_t* pixel) { least_alpha = std::min(least_alpha, pixel[Image::kAlpha]); });
  if (least_alpha == 255) return;
  image.for_each_pixel([background = background_for(image)](std::uint8_t* pixel) {
    const int alpha = std::exchange(pixel[Image::kAlpha], 255);
    for (int channel = 0; channel < Image::kAlpha; ++channel)
      pixel[channel] = (pixel[channel] * alpha + background * (255 - alpha) + 127) / 255;
  });
}

}  // namespace milrun::tasks
