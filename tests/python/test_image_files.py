"""Image files give what a viewer shows, and the same through Python and the command."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import milrun
from image_files import (
    DISPLAY_P3,
    SRGB,
    bmp_with_alpha,
    exif,
    heic_grid,
    linear_gray_profile,
    rgb_profile,
    saved,
    swapped_inks_profile,
    tiff,
)
from support import MILRUN, run

PIXELS = np.random.default_rng(0).integers(0, 256, (18, 20, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
# Lossy formats keep large patches of colour.
PATCHES = Image.fromarray(PIXELS[:2, :3].repeat(32, 0).repeat(32, 1))
KINDS = ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "HEIC", "AVIF"]
LOSS = {"JPEG": 3, "HEIC": 3, "AVIF": 3}


@pytest.fixture(scope="module")
def identity(ct, mb):
    def identity(layout, channels):
        symbol = ct.converters.mil.mil.get_new_symbol
        spec = mb.TensorSpec((1, channels, symbol(), symbol()))
        program = mb.program([spec], opset_version=ct.target.iOS17)(lambda x: mb.abs(x=x, name="y"))
        shape = ct.Shape((1, channels, ct.RangeDim(1, 160), ct.RangeDim(1, 160)))
        image = ct.ImageType("x", shape, color_layout=ct.colorlayout[layout])
        return ct.convert(program, inputs=[image], minimum_deployment_target=ct.target.iOS17)

    return identity


@pytest.fixture(scope="module")
def converted_model(identity):
    return identity("RGB", 3)


@pytest.fixture(scope="module")
def model(converted_model):
    return milrun.Model(converted_model.package_path)


@pytest.fixture
def read(model, tmp_path):
    """[height, width, 3] from a file, once the command, and PIL if it is asked, are seen to agree."""

    def read(file, by_pillow=False):
        (path := tmp_path / "picture").write_bytes(file)
        pixels = model.predict({"x": path})["y"]
        run(MILRUN, "run", model.path, "-i", path, "-o", out := tmp_path / f"out{len(list(tmp_path.iterdir()))}")
        np.testing.assert_array_equal(np.load(out / "y.npy"), pixels)
        if by_pillow:
            with Image.open(path) as image:
                np.testing.assert_allclose(model.predict({"x": image})["y"], pixels, atol=1)
        return pixels[0].transpose(1, 2, 0).astype(int)

    return read


def centres(pixels):
    return np.asarray(pixels)[16::32, 16::32]


def on(background, pixels):
    alpha = pixels[..., -1:] / 255
    return np.broadcast_to(np.rint(pixels[..., :-1] * alpha + background * (1 - alpha)), (*pixels.shape[:2], 3))


@pytest.mark.parametrize("kind", KINDS)
def test_each_format(read, kind):
    pixels = read(saved(PATCHES, kind), by_pillow=kind not in ("HEIC", "AVIF"))
    assert pixels.shape == (64, 96, 3)
    np.testing.assert_allclose(centres(pixels), centres(PATCHES), atol=LOSS.get(kind, 0))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[(kind, mode, {}) for kind in ("PNG", "TIFF", "BMP", "GIF") for mode in ("1", "L", "P")],
        *[("TIFF", "RGB", {"compression": name}) for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits")],
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "RGB", {"big_tiff": True}),
        ("TIFF", "CMYK", {}),
        ("GIF", "P", {"interlace": False}),
        *[(kind, "P", {"save_all": True, "append_images": [PICTURE.rotate(180)]}) for kind in ("GIF", "WEBP", "TIFF")],
    ],
)
def test_modes_compressions_and_first_frames(read, kind, mode, options):
    image = PICTURE.convert(mode)
    np.testing.assert_array_equal(read(saved(image, kind, **options), by_pillow=True), image.convert("RGB"))


def test_tiff_in_each_arrangement(read):
    for options in {"tile": 16}, {"planar": True}, {"planar": True, "tile": 16, "order": ">"}:
        np.testing.assert_array_equal(read(tiff(PIXELS, 2, **options)), PIXELS)
        np.testing.assert_array_equal(read(tiff(PIXELS.astype(np.uint16) * 257, 2, **options)), PIXELS)
    palette = PICTURE.quantize()
    colors = (np.reshape(palette.getpalette(), (256, 3)).T.ravel() * 257).tolist()
    indexed = tiff(np.asarray(palette)[..., None], 3, tile=16, tags={320: colors})
    np.testing.assert_array_equal(read(indexed), palette.convert("RGB"))
    np.testing.assert_array_equal(read(tiff(PIXELS[..., :1], 0)), 255 - PIXELS[..., [0, 0, 0]])
    np.testing.assert_array_equal(read(tiff(PIXELS[..., [0, 1, 2, 0]], 2, extra=0)), PIXELS)
    np.testing.assert_allclose(centres(read(saved(PATCHES, "TIFF", compression="jpeg"))), centres(PATCHES), atol=3)


def test_heic_in_tiles(read):
    tile = saved(PATCHES.crop((0, 0, 64, 64)), "HEIC")
    np.testing.assert_array_equal(read(heic_grid(tile, (120, 100))), np.tile(read(tile), (2, 2, 1))[:100, :120])
    with pytest.raises(milrun.InputError, match="30000x30000 exceeds the maximum"):
        read(heic_grid(tile, (30000, 30000), declared=(120, 100)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_gray_of_16_bits(read, identity, kind):
    levels = np.array([[0, 100, 400, 30000, 65535]], np.uint16)
    file = saved(Image.fromarray(levels), kind)
    assert read(file, by_pillow=True)[0].T.tolist() == [[0, 0, 2, 117, 255]] * 3
    converted = identity("GRAYSCALE_FLOAT16", 1)
    for value in file, Image.open(io.BytesIO(file)):
        y = milrun.Model(converted.package_path).predict({"x": value})["y"]
        np.testing.assert_allclose(y[0, 0], levels / 257, rtol=1e-3)


def drawing(*inks):
    """Squares with transparency between them. Hidden pixels have the first ink's colour, as is usual."""
    pixels = np.full((1, 2 * len(inks) + 1, 4), [*inks[0], 0], np.uint8)
    pixels[0, 1::2] = [[*ink, 255] for ink in inks]
    return pixels.repeat(32, 0).repeat(32, 1)


BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (200, 0, 0)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "JPEG"])
@pytest.mark.parametrize(
    ("inks", "background"), [([BLACK], 255), ([RED], 255), ([WHITE], 0), ([WHITE, RED], 0), ([WHITE, BLACK], 128)]
)
def test_a_drawing_on_transparency_stays_visible(read, kind, inks, background):
    pixels = drawing(*inks)
    file = bmp_with_alpha(pixels) if kind == "BMP" else saved(Image.fromarray(pixels), kind)
    shown = read(file, by_pillow=kind not in LOSS)
    np.testing.assert_allclose(centres(shown), centres(on(background, pixels)), atol=LOSS.get(kind, 0))


def test_each_way_to_store_alpha(read):
    pixels = np.dstack([PIXELS // 2, PIXELS[::-1, :, 0]])
    gray = pixels[..., 2:]
    for kind in "PNG", "TIFF":
        for each in pixels, gray:
            np.testing.assert_array_equal(read(saved(Image.fromarray(each), kind), by_pillow=True), on(255, each))
    np.testing.assert_array_equal(read(tiff(gray.astype(np.uint16) * 257, 1, extra=2)), on(255, gray))
    premultiplied = np.dstack([on(0, pixels), pixels[..., 3]]).astype(np.uint8)
    np.testing.assert_allclose(read(tiff(premultiplied, 2, extra=1)), on(255, pixels), atol=1)
    inks = np.dstack([255 - pixels[..., :3], 0 * pixels[..., 0], pixels[..., 3]])
    np.testing.assert_allclose(read(tiff(inks, 5, extra=2)), on(255, pixels), atol=1)
    # One colour may stand for transparency.
    for levels in np.uint8([[0, 7]]), np.uint16([[0, 7 * 257]]):
        assert read(saved(Image.fromarray(levels), "PNG", transparency=0), by_pillow=True)[0, :, 0].tolist() == [255, 7]


def test_only_the_outline_chooses_the_background(read):
    pixels = np.zeros((20, 20, 4), np.uint8)
    pixels[1:-1, 1:-1, 3] = 255
    pixels[2:-2, 2:-2] = 255
    np.testing.assert_array_equal(read(saved(Image.fromarray(pixels), "PNG")), on(255, pixels))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF", "AVIF"])
def test_orientation(read, kind):
    for orientation in range(1, 9):
        stored = PATCHES.copy()
        stored.info["exif"] = exif(orientation)
        upright = ImageOps.exif_transpose(stored)
        pixels = read(saved(PATCHES, kind, exif=exif(orientation)), by_pillow=kind != "AVIF")
        np.testing.assert_allclose(centres(pixels), centres(upright), atol=LOSS.get(kind, 0), err_msg=str(orientation))


def test_heic_and_a_tiff_with_a_palette_are_turned(read):
    upright = centres(PATCHES.rotate(-90, expand=True))
    # Three quarters of a turn to the left, in the place of a box that may be left out.
    turned = saved(PATCHES, "HEIC").replace(b"pixi\0", b"irot\3")
    np.testing.assert_allclose(centres(read(turned)), upright, atol=3)
    np.testing.assert_array_equal(centres(read(saved(PATCHES.quantize(), "TIFF", exif=exif(6)))), upright)


def test_an_image_that_the_caller_turned_is_not_turned_again(model):
    image = Image.open(io.BytesIO(saved(PICTURE, "PNG", exif=exif(6))))
    for value in image, ImageOps.exif_transpose(image):
        np.testing.assert_array_equal(model.predict({"x": value})["y"][0], np.rot90(PIXELS, -1).transpose(2, 0, 1))


def p3_to_srgb(pixels):
    levels = np.asarray(pixels) / 255
    light = np.where(levels < 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    light = (light @ DISPLAY_P3 @ np.linalg.inv(SRGB)).clip(0, 1)
    return 255 * np.where(light < 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF", "HEIC", "AVIF"])
def test_display_p3_becomes_srgb(read, kind):
    stored = centres(read(saved(PATCHES, kind)))
    assert np.abs(p3_to_srgb(stored) - stored).max() > 20
    pixels = read(saved(PATCHES, kind, icc_profile=rgb_profile(DISPLAY_P3)), by_pillow=kind not in ("HEIC", "AVIF"))
    np.testing.assert_allclose(centres(pixels), p3_to_srgb(stored), atol=1.5)


def test_heif_may_name_its_colours_by_number(read):
    def described(primaries, curve):
        file = bytearray(saved(PATCHES, "AVIF"))
        struct.pack_into(">HH", file, file.index(b"nclx") + 4, primaries, curve)
        return centres(read(file))

    np.testing.assert_allclose(described(12, 13), p3_to_srgb(described(1, 13)), atol=1.5)
    with pytest.raises(milrun.InputError, match="HDR"):
        described(9, 16)


def test_other_profiles(read):
    for profile in rgb_profile(SRGB), b"damaged" * 40, swapped_inks_profile():
        np.testing.assert_array_equal(read(saved(PICTURE, "TIFF", icc_profile=profile), by_pillow=True), PIXELS)
    gray = saved(Image.new("L", (1, 1), 55), "PNG", icc_profile=linear_gray_profile())
    assert read(gray, by_pillow=True).tolist() == [[[128] * 3]]
    # A JPEG file cuts a long profile into parts.
    padded = swapped_inks_profile() + bytes(70_000)
    for kind in "JPEG", "TIFF":
        cyan = Image.new("CMYK", (1, 1), (255, 0, 0, 0))
        assert read(saved(cyan, kind), by_pillow=True).tolist() == [[[0, 255, 255]]]
        np.testing.assert_allclose(read(saved(cyan, kind, icc_profile=padded), True)[0, 0], [255, 255, 0], atol=2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_cut_anywhere_is_refused(model, kind):
    file = saved(PICTURE, kind)
    whole = model.predict({"x": file})["y"]
    accepted = []
    for size in range(len(file)):
        try:
            np.testing.assert_array_equal(model.predict({"x": file[:size]})["y"], whole)
            accepted.append(size)
        except milrun.InputError:
            pass
    # Only a closing mark can be done without.
    assert len(accepted) <= 2


def huge(kind):
    file = bytearray(saved(PICTURE, kind))
    if kind == "WEBP":
        file[21:25] = struct.pack("<I", 2**28 - 1)
        return file
    if kind == "TIFF":
        return tiff(PIXELS, 2, tags={256: [60000], 257: [60000], 278: [60000]})
    place, layout = {
        "JPEG": (file.find(b"\xff\xc0") + 5, ">HH"),
        "BMP": (18, "<II"),
        "GIF": (6, "<HH"),
        "AVIF": (file.find(b"ispe") + 8, ">II"),
    }[kind]
    struct.pack_into(layout, file, place, 20000, 20000)
    return file


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
def test_a_huge_size_is_refused_from_the_header(model, tmp_path, kind):
    (path := tmp_path / "huge").write_bytes(huge(kind))
    cause = "the limit is 64 MB" if kind == "WEBP" else "must have from 1 to 268435456 pixels"
    assert cause in run(MILRUN, "run", model.path, "-i", path, "--max-memory=64M", status=1)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (saved(PICTURE.convert("F"), "TIFF"), "holds floats"),
        (tiff(PIXELS, 1, tags={338: [0, 0]}), "has 3 channels, of which 1"),
        (tiff(PIXELS, 2, tags={254: [1]}), "starts with a thumbnail"),
        (tiff(PIXELS, 2, tile=16, tags={322: [2**16], 323: [2**16]}), "cannot be 65536x65536"),
        (saved(PICTURE, "BMP").replace(b"\x28\0\0\0", b"\x0c\0\0\0", 1), "RLE or OS/2"),
        (b"BMW and other cars", "not a PNG, JPEG, WebP, TIFF, BMP, GIF, HEIC or AVIF file"),
        (io.StringIO("text"), "open it with 'rb'"),
        (Image.new("I", (1, 1), 300), "values from 300 to 300"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_misread_is_refused(model, file, cause):
    with pytest.raises(milrun.InputError, match=f"input 'x': .*{cause}"):
        model.predict({"x": file})


def test_the_forms_of_a_file(model, tmp_path):
    (path := tmp_path / "a.png").write_bytes(file := saved(PICTURE, "PNG"))
    for value in str(path), file, bytearray(file), io.BytesIO(file):
        np.testing.assert_array_equal(model.predict({"x": value})["y"][0], PIXELS.transpose(2, 0, 1))
    with pytest.raises(milrun.Error, match=r"input 'x'.*absent\.png"):
        model.predict({"x": tmp_path / "absent.png"})


@pytest.mark.parametrize(("kind", "library"), [("TIFF", "libtiff.so.6"), ("HEIC", "libheif.so.1")])
def test_a_library_that_cannot_be_loaded_is_named(model, tmp_path, kind, library):
    (tmp_path / library).touch()
    command = [MILRUN, "run", model.path, "-i", path := tmp_path / "picture"]
    path.write_bytes(saved(PICTURE, "PNG"))
    run(*command, env={"LD_LIBRARY_PATH": str(tmp_path)})
    path.write_bytes(saved(PICTURE, kind))
    assert f"install {library.replace('.so.', '')}" in run(*command, env={"LD_LIBRARY_PATH": str(tmp_path)}, status=1)


def test_resizing_is_that_of_pillow(model, tmp_path):
    large = Image.fromarray(np.random.default_rng(1).integers(0, 256, (170, 401, 3), np.uint8))
    large.save(path := tmp_path / "large.png")
    y = model.predict({"x": large}, resize=True)["y"]
    np.testing.assert_allclose(y[0].transpose(1, 2, 0), large.resize((160, 160), Image.Resampling.BILINEAR), atol=1)
    run(MILRUN, "run", model.path, "-i", path, "--resize", "--shape=x=1x3x160x160", "-o", tmp_path / "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), y)


def test_behind_coremltools_the_pixels_are_taken_as_a_mac_takes_them(ct, converted_model):
    compiled = ct.models.CompiledMLModel(converted_model.get_compiled_model_path())
    clear = Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]]))
    image = Image.open(io.BytesIO(saved(clear, "PNG", exif=exif(6), icc_profile=rgb_profile(DISPLAY_P3))))
    np.testing.assert_array_equal(compiled.predict({"x": image})["y"][0], PIXELS.transpose(2, 0, 1))
    assert image.info.keys() >= {"exif", "icc_profile"}
