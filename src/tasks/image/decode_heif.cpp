// HEIF and AVIF, through libheif, which is loaded on first use.
#include <libheif/heif.h>

#include <algorithm>
#include <memory>

#include "core/buffer.h"
#include "tasks/image/color.h"
#include "tasks/image/decoders.h"
#include "tasks/image/system_library.h"

namespace milrun::tasks {
namespace {

struct LibHeif {
  SystemLibrary library{"libheif.so.1", "HEIC or AVIF", "libheif1"};
  MILRUN_IMPORT(heif_init);
  MILRUN_IMPORT(heif_context_alloc);
  MILRUN_IMPORT(heif_context_free);
  MILRUN_IMPORT(heif_context_get_primary_image_handle);
  MILRUN_IMPORT(heif_context_read_from_memory_without_copy);
  MILRUN_IMPORT(heif_context_set_max_decoding_threads);
  MILRUN_IMPORT(heif_context_set_maximum_image_size_limit);
  MILRUN_IMPORT(heif_decode_image);
  MILRUN_IMPORT(heif_decoding_options_alloc);
  MILRUN_IMPORT(heif_decoding_options_free);
  MILRUN_IMPORT(heif_image_get_height);
  MILRUN_IMPORT(heif_image_get_plane_readonly);
  MILRUN_IMPORT(heif_image_get_width);
  MILRUN_IMPORT(heif_image_release);
  MILRUN_IMPORT(heif_image_handle_get_ispe_height);
  MILRUN_IMPORT(heif_image_handle_get_nclx_color_profile);
  MILRUN_IMPORT(heif_image_handle_get_raw_color_profile);
  MILRUN_IMPORT(heif_image_handle_get_raw_color_profile_size);
  MILRUN_IMPORT(heif_image_handle_get_ispe_width);
  MILRUN_IMPORT(heif_image_handle_is_premultiplied_alpha);
  MILRUN_IMPORT(heif_image_handle_release);
  MILRUN_IMPORT(heif_nclx_color_profile_free);
  heif_error plugins_loaded = heif_init(nullptr);
};

const LibHeif& libheif() {
  static const LibHeif loaded;
  return loaded;
}

template <class T, class Free>
std::unique_ptr<T, Free> owned(T* pointer, Free free) {
  return {pointer, free};
}

void check(const heif_error& error) {
  if (error.code == heif_error_Ok) return;
  const bool lacks_codec =
      error.subcode == heif_suberror_Unsupported_codec || error.code == heif_error_Plugin_loading_error;
  fail_input("the HEIC or AVIF image cannot be read: {}{}", error.message,
             lacks_codec ? "; on Ubuntu, install libheif-plugin-libde265 and libheif-plugin-dav1d" : "");
}

/// A file has an ICC profile, or names its primaries and tone curve by number.
std::string profile_of(const heif_image_handle* handle) {
  std::string profile(libheif().heif_image_handle_get_raw_color_profile_size(handle), '\0');
  if (!profile.empty()) {
    check(libheif().heif_image_handle_get_raw_color_profile(handle, profile.data()));
    return profile;
  }
  heif_color_profile_nclx* found = nullptr;
  const heif_error error = libheif().heif_image_handle_get_nclx_color_profile(handle, &found);
  const auto nclx = owned(found, libheif().heif_nclx_color_profile_free);  // It may be set despite an error.
  if (error.code != heif_error_Ok) return {};
  if (nclx->transfer_characteristics == heif_transfer_characteristic_ITU_R_BT_2100_0_PQ ||
      nclx->transfer_characteristics == heif_transfer_characteristic_ITU_R_BT_2100_0_HLG) {
    fail_input("the image has the tone curve of HDR (PQ or HLG); export it in SDR");
  }
  if (nclx->color_primaries <= heif_color_primaries_unspecified) return {};  // Those of sRGB, or none.
  return profile_of_primaries({nclx->color_primary_red_x, nclx->color_primary_red_y, nclx->color_primary_green_x,
                               nclx->color_primary_green_y, nclx->color_primary_blue_x, nclx->color_primary_blue_y,
                               nclx->color_primary_white_x, nclx->color_primary_white_y});
}

}  // namespace

// libheif turns and crops the image as the container says. The format tells readers to ignore EXIF's orientation.
StoredImage decode_heif(std::string_view file, int64_t max_pixels) {
  const auto context = owned(libheif().heif_context_alloc(), libheif().heif_context_free);
  libheif().heif_context_set_max_decoding_threads(context.get(), 0);
  check(libheif().heif_context_read_from_memory_without_copy(context.get(), file.data(), file.size(), nullptr));
  heif_image_handle* primary = nullptr;
  check(libheif().heif_context_get_primary_image_handle(context.get(), &primary));
  const auto handle = owned(primary, libheif().heif_image_handle_release);
  const int64_t width = libheif().heif_image_handle_get_ispe_width(primary);
  const int64_t height = libheif().heif_image_handle_get_ispe_height(primary);
  check_image_size(width, height, max_pixels);
  constexpr int kCopies = 3;  // libheif's planes, its RGBA copy, and the result.
  check_allocation(width * height * Image::kPixelBytes * kCopies);
  // A grid of tiles states its size a second time, which must not get round the checks above.
  constexpr int64_t kLargestTile = 2048;
  libheif().heif_context_set_maximum_image_size_limit(context.get(),
                                                      static_cast<int>(std::max({width, height, kLargestTile}) + 1));
  StoredImage stored{.profile = profile_of(primary)};

  const auto options = owned(libheif().heif_decoding_options_alloc(), libheif().heif_decoding_options_free);
  options->convert_hdr_to_8bit = 1;
  heif_image* decoded = nullptr;
  check(
      libheif().heif_decode_image(primary, &decoded, heif_colorspace_RGB, heif_chroma_interleaved_RGBA, options.get()));
  const auto pixels = owned(decoded, libheif().heif_image_release);
  Image& image = stored.image;
  image = Image(libheif().heif_image_get_width(decoded, heif_channel_interleaved),
                libheif().heif_image_get_height(decoded, heif_channel_interleaved), Image::Layout::kRgba, max_pixels);
  int stride = 0;
  const std::uint8_t* rows = libheif().heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
  for (int64_t y = 0; y < image.height(); ++y)
    std::copy_n(rows + y * stride, image.width() * Image::kPixelBytes, image.pixel(0, y));
  if (libheif().heif_image_handle_is_premultiplied_alpha(primary) != 0) unpremultiply(image);
  return stored;
}

}  // namespace milrun::tasks
