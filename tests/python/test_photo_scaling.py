"""A photo reaches a model with the very bytes that Pillow, OpenCV and the models' own libraries would give it."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

import milrun
from photo_models import scene, write_mirror, write_model
from support import MILRUN, run

WIDTH, HEIGHT = 24, 20
FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos": Image.LANCZOS}
SIZES = [(1, 1), (3, 2), (24, 20), (25, 20), (48, 40), (97, 201), (641, 479), (2, 900), (900, 3)]
ORIENTATION = 0x112


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    return write_mirror(tmp_path_factory.mktemp("mirror"), WIDTH, HEIGHT)


def seen(model, photo, size=(WIDTH, HEIGHT), **options):
    values = milrun.ImageEmbedder(model, normalize=False, **options).embed(photo)
    return values.reshape(-1, size[1], size[0]).transpose(1, 2, 0)


def resized(image, size, resample=Image.BILINEAR):
    """Pillow 13 swaps its two passes for a tall image, where earlier versions did so only for a sliver."""
    between = (image.width, size[1]) if image.height > 100 * image.width else (size[0], image.height)
    return image.resize(between, resample).resize(size, resample)


def saved(image, kind="JPEG", orientation=1, **options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[ORIENTATION] = orientation
    image.save(file, kind, exif=exif, **options)
    return file.getvalue()


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", FILTERS)
def test_a_stretch_is_pillows(mirror, name, size):
    photo = scene(*size)
    expected = resized(photo, (WIDTH, HEIGHT), FILTERS[name])
    np.testing.assert_array_equal(seen(mirror, photo, scaling="stretch", interpolation=name), expected)


def test_nearest_takes_the_pixel_at_the_centre(mirror):
    photo = scene(3 * WIDTH, 5 * HEIGHT)
    np.testing.assert_array_equal(
        seen(mirror, photo, scaling="stretch", interpolation="nearest"), np.asarray(photo)[2::5, 1::3]
    )


@pytest.mark.parametrize(
    ("size", "fraction", "scaled", "corner"),
    [((400, 100), 1, (80, 20), (28, 0)), ((120, 600), 1, (24, 120), (0, 50)), ((300, 250), 0.5, (48, 40), (12, 10))],
)
def test_a_crop_keeps_the_centre(mirror, size, fraction, scaled, corner):
    photo = scene(*size)
    expected = resized(photo, scaled).crop((*corner, corner[0] + WIDTH, corner[1] + HEIGHT))
    np.testing.assert_array_equal(seen(mirror, photo, crop_fraction=fraction), expected)


@pytest.mark.parametrize(
    ("size", "scaled", "corner"),
    [((480, 140), (24, 7), (0, 6)), ((5, 10), (10, 20), (7, 0)), ((900, 3), (24, 1), (0, 9))],
)
def test_a_fit_has_black_borders(mirror, size, scaled, corner):
    photo, expected = scene(*size), Image.new("RGB", (WIDTH, HEIGHT))
    expected.paste(resized(photo, scaled), corner)
    np.testing.assert_array_equal(seen(mirror, photo, scaling="fit"), expected)


@pytest.mark.parametrize("scaling", ["stretch", "crop", "fit"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_file_that_is_never_held_whole_gives_the_same_bytes(mirror, orientation, scaling):
    for size, mode, options in [
        ((643, 201), "RGB", {"subsampling": 2}),
        ((211, 477), "RGB", {"subsampling": 1, "progressive": True}),
        ((301, 99), "RGB", {"subsampling": 0, "restart_marker_rows": 1}),
        ((333, 90), "L", {}),
        ((9, 5), "RGB", {}),
        ((3, 700), "RGB", {}),
    ]:
        file = saved(scene(*size).convert(mode), orientation=orientation, **options)
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        settings = {"scaling": scaling, "interpolation": "bicubic", "crop_fraction": 0.875}
        np.testing.assert_array_equal(seen(mirror, file, **settings), seen(mirror, upright, **settings), str(size))


def test_the_inks_and_the_profile_of_a_jpeg_file_count(mirror):
    photo = scene(31, 23).resize((620, 230), Image.BICUBIC)
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = ord("b"), ord("r")
    clean = seen(mirror, photo)
    assert abs(clean - clean[..., ::-1]).mean() > 30
    assert abs(seen(mirror, saved(photo, quality=98, icc_profile=bytes(profile))) - clean[..., ::-1]).mean() < 1.5
    assert abs(seen(mirror, saved(photo.convert("CMYK"), quality=98)) - clean).mean() < 1.5


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("size", [(1603, 1205), (203, 157), (101, 53)], ids=str)
def test_a_draft_is_near_the_whole_decoding(mirror, size, orientation):
    file = saved(scene(7, 5).resize(size, Image.BICUBIC), orientation=orientation, quality=95, subsampling=0)
    difference = abs(seen(mirror, file, draft=True) - seen(mirror, file))
    assert 0 < difference.mean() < 1.2


def test_a_file_that_ends_below_the_crop_is_refused(mirror):
    file = saved(scene(100, 900))
    with pytest.raises(milrun.InputError, match="the JPEG image cannot be read: Premature end"):
        seen(mirror, file[: len(file) * 9 // 10])


@pytest.mark.parametrize("interpolation", ["bicubic", "opencv"])
def test_gray_of_16_bits_keeps_its_fractions(tmp_path, interpolation):
    model = write_mirror(tmp_path, WIDTH, HEIGHT, color="GRAYSCALE_FLOAT16")
    file = saved(Image.fromarray(np.full((100, 240), 2570 + 128, np.uint16)), "PNG")
    levels = seen(model, file, scaling="fit", interpolation=interpolation)[..., 0]
    np.testing.assert_allclose(levels, np.pad(np.full((10, WIDTH), 10.5), [(5, 5), (0, 0)]), atol=0.01)


def test_an_array_input_is_normalized_as_its_files_say(tmp_path):
    settings = {"size": {"height": HEIGHT, "width": WIDTH}, "image_mean": [0.1, 0.2, 0.3], "image_std": [1, 2, 4]}
    model = write_mirror(tmp_path, WIDTH, HEIGHT, as_array=True, files={"preprocessor_config.json": settings})
    photo = scene(90, 30)
    expected = (np.asarray(photo.resize((WIDTH, HEIGHT), Image.BILINEAR)) / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]
    np.testing.assert_allclose(seen(model, photo), expected, atol=1e-6)

    (model / "preprocessor_config.json").unlink()
    with pytest.raises(milrun.InputError, match="input 'x' is an array, and nothing says how a photo's pixels"):
        seen(model, photo)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 0}, "'size' cannot be 0"),
        ({"size": 24, "resample": 9}, "'resample' is 9"),
        ({"size": 24, "image_mean": [1, 2]}, "'image_mean' has 2 values"),
        ({"size": 24, "image_std": [1, 0, 1]}, "'image_std' holds a 0"),
        ({"size": {"shortest_edge": 4000}, "crop_size": 24}, "it crops a photo to 0.006 of its size"),
    ],
)
def test_bad_settings_are_named(tmp_path, mirror, settings, message):
    (tmp_path / "model.mlpackage").symlink_to(mirror / "model.mlpackage")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.raises(milrun.Error, match=f"preprocessor_config.json: {message}"):
        milrun.ImageEmbedder(tmp_path)


def test_a_flexible_input_gets_the_size_that_the_model_was_trained_at(tmp_path, ct, mb):
    shape = (1, 3, ct.RangeDim(4, 64, 8), ct.RangeDim(4, 64, 8))
    files = {"preprocessor_config.json": {"size": 30}}
    write_model(tmp_path, lambda x: mb.reshape(x=x, shape=[1, -1]), ct.ImageType("x", shape), files=files)
    photo = scene(50, 70)
    np.testing.assert_array_equal(seen(tmp_path, photo, (30, 30)), resized(photo, (30, 30)))


@pytest.mark.parametrize("scaling", ["stretch", "crop", "fit"])
def test_run_scales_as_the_tasks_do(tmp_path, mirror, scaling):
    scene(100, 37).save(tmp_path / "a.png")
    flags = ["--resize"] if scaling == "stretch" else ["--scaling", scaling]
    run(MILRUN, "run", mirror, "-i", tmp_path / "a.png", *flags, "-o", tmp_path / "out")
    expected = seen(mirror, tmp_path / "a.png", scaling=scaling).transpose(2, 0, 1)
    np.testing.assert_array_equal(np.load(tmp_path / "out/embedding.npy").ravel(), expected.ravel())


@pytest.mark.parametrize("command", ["run", "bench"])
@pytest.mark.parametrize("second", ["b.png", "x=b.png", "x=x.npy", "."])
def test_an_image_is_never_replaced_in_silence(tmp_path, mirror, command, second):
    for name in "a.png", "b.png":
        scene(WIDTH, HEIGHT).save(tmp_path / name)
    np.save(tmp_path / "x.npy", np.zeros((1, 3, HEIGHT, WIDTH), np.float32))
    result = run(MILRUN, command, mirror, "-i", "a.png", "-i", second, cwd=tmp_path, status=1)
    assert "input 'x' is given again after a.png" in result


# The libraries themselves.

# None is so tall that versions of Pillow differ on it.
PHOTOS = [(641, 479), (733, 900), (97, 96), (31, 30), (1001, 400)]


@pytest.mark.torch
@pytest.mark.parametrize(
    ("processor", "settings"),
    [
        ("ViT", {"size": 32}),
        ("ConvNext", {"size": 32, "crop_pct": 0.875, "resample": 3}),
        ("ConvNext", {"size": 384}),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": 32}),
        ("CLIP", {"size": 32, "crop_size": 32}),
        ("DeiT", {"size": 37, "crop_size": 32}),
        ("Beit", {"size": 32, "crop_size": 32, "do_center_crop": False}),
        ("MobileNetV2", {"size": 36, "crop_size": 32}),
        ("MobileViT", {"size": 36, "crop_size": 32}),
        ("PoolFormer", {"size": 32, "crop_size": 32, "crop_pct": 0.9}),
        ("Levit", {"size": 32, "crop_size": 32}),
        ("Siglip", {"size": {"height": 32, "width": 32}}),
        ("Segformer", {"size": 32}),
        ("EfficientNet", {"size": 32, "image_std": [0.9, 0.8, 0.7]}),
        ("EfficientNet", {"size": 32, "rescale_factor": 1 / 127.5, "rescale_offset": True, "include_top": False}),
    ],
    ids=str,
)
def test_the_processors_of_transformers(tmp_path, processor, settings):
    import transformers

    reference = getattr(transformers, f"{processor}ImageProcessor")(**settings)
    side = 384 if settings["size"] == 384 else 32
    model = write_mirror(tmp_path, side, side, as_array=True)
    # Older files give each size as one number, and leave its meaning to the class.
    for contents in reference.to_dict(), reference.to_dict() | settings:
        (model / "preprocessor_config.json").write_text(json.dumps(contents))
        for size in PHOTOS:
            photo = scene(*size)
            expected = reference(photo, return_tensors="np").pixel_values[0].transpose(1, 2, 0)
            np.testing.assert_allclose(seen(model, photo, (side, side)), expected, atol=1e-5, err_msg=str(size))


@pytest.mark.torch
def test_the_default_is_the_centre_crop_of_torchvision(tmp_path):
    from torchvision import transforms

    model = write_mirror(tmp_path, 32, 32)
    for size in PHOTOS:
        expected = transforms.CenterCrop(32)(transforms.Resize(32)(scene(*size)))
        np.testing.assert_array_equal(seen(model, scene(*size), (32, 32)), expected)


@pytest.mark.trained
@pytest.mark.parametrize(("mode", "fraction"), [("center", 0.95), ("center", 0.875), ("squash", 0.9), ("center", 1.0)])
def test_the_transforms_of_timm(tmp_path, mode, fraction):
    import timm

    settings = {"input_size": (3, 64, 64), "crop_pct": fraction, "crop_mode": mode, "interpolation": "bicubic"}
    model = write_mirror(tmp_path, 64, 64, as_array=True, files={"config.json": {"pretrained_cfg": settings}})
    for size in PHOTOS:
        expected = timm.data.create_transform(**settings)(scene(*size)).permute(1, 2, 0)
        np.testing.assert_allclose(seen(model, scene(*size), (64, 64)), expected, atol=1e-5)


@pytest.mark.trained
@pytest.mark.parametrize("size", SIZES + PHOTOS, ids=str)
def test_the_linear_filter_of_opencv(mirror, size):
    import cv2

    photo = np.asarray(scene(*size))
    expected = cv2.resize(photo, (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR)
    np.testing.assert_array_equal(
        seen(mirror, Image.fromarray(photo), scaling="stretch", interpolation="opencv"), expected
    )


@pytest.mark.parametrize(("bounds", "side"), [((1, 512), 224), ((1, 40), 40), ((28, 512), 28), ((1, 512, 8), 8)])
def test_a_range_without_a_default_does_not_shrink_a_photo_to_one_pixel(tmp_path, ct, mb, bounds, side):
    shape = (1, 3, ct.RangeDim(*bounds), ct.RangeDim(*bounds))
    write_model(tmp_path, lambda x: mb.reshape(x=x, shape=[1, -1]), ct.ImageType("x", shape))
    assert milrun.ImageEmbedder(tmp_path).embed(scene(50, 70)).size == 3 * side * side
