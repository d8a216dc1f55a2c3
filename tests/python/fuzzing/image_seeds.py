"""Seeds for the target that takes image files."""

import numpy as np
from PIL import Image

from image_files import (
    DISPLAY_P3,
    bmp_with_alpha,
    exif,
    heic,
    heic_grid,
    linear_gray_profile,
    rgb_profile,
    saved,
    swapped_inks_profile,
    tiff,
)

MODES = {
    "PNG": "1 L LA P RGB RGBA I;16",
    "JPEG": "L RGB CMYK",
    "WEBP": "RGB RGBA",
    "TIFF": "1 L LA P RGB RGBA CMYK YCbCr I;16 F",
    "BMP": "1 P RGB RGBA",
    "GIF": "L P RGBA",
    "HEIC": "L RGB RGBA",
    "AVIF": "L RGBA",
}


def files():
    pixels = np.random.default_rng(0).integers(0, 256, (9, 18, 4), np.uint8)
    picture = Image.fromarray(pixels)
    rgb = picture.convert("RGB")
    for kind, modes in MODES.items():
        for mode in modes.split():
            yield saved((picture if "A" in mode else rgb).convert(mode), kind)
    for kind in "PNG", "JPEG", "WEBP", "TIFF", "HEIC", "AVIF":
        yield saved(rgb, kind, exif=exif(6), icc_profile=rgb_profile(DISPLAY_P3))
    for kind in "PNG", "WEBP", "TIFF", "GIF":
        yield saved(picture, kind, save_all=True, append_images=[picture.rotate(180)])
    yield saved(rgb.convert("L"), "PNG", icc_profile=linear_gray_profile(), transparency=7)
    yield saved(rgb.quantize(4), "PNG", transparency=b"\0\x80")
    yield saved(rgb.resize((16, 16)).quantize(4), "GIF", transparency=1, interlace=True)
    yield saved(rgb.convert("CMYK"), "JPEG", icc_profile=swapped_inks_profile())
    yield saved(rgb, "JPEG", progressive=True, subsampling=2, restart_marker_blocks=1)
    for subsampling in range(3):
        yield saved(rgb.resize((150, 40)), "JPEG", quality=10, subsampling=subsampling, progressive=subsampling == 1)
    yield saved(picture, "WEBP", lossless=False)
    yield bmp_with_alpha(pixels)
    yield heic(saved(rgb.resize((64, 64)), "PNG"), "--thumb", "16")
    yield heic_grid(saved(Image.new("RGB", (64, 64), "teal"), "HEIC"), (120, 100))
    for compression in "tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg":
        yield saved(rgb, "TIFF", compression=compression)
    yield saved(rgb.convert("1"), "TIFF", compression="group4")
    yield saved(rgb, "TIFF", big_tiff=True)
    yield tiff(pixels, 2, extra=1, tile=16, planar=True)
    yield tiff(pixels[..., :2].astype(np.uint16) * 257, 0, extra=2, order=">")
    yield tiff(np.dstack([pixels, pixels[..., 0]]), 5, extra=2)
    yield tiff(pixels[..., :3], 8, tile=16)


def images(_):
    return ({"image": file} for file in files())
