import io

import numpy as np
import pytest
from PIL import Image

import milrun

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
TENSOR = PIXELS.transpose(2, 0, 1)[None]


@pytest.fixture(scope="module")
def convert(ct):
    """Makes a model that gives back its image: as an array, unless told otherwise."""

    def convert(layout="RGB", shape=None, as_image=False):
        mb, color = ct.converters.mil.Builder, ct.colorlayout[layout]
        fixed = (1, 1 if "GRAY" in layout else 3, 4, 6)
        symbols = (1, 3, ct.converters.mil.mil.get_new_symbol(), ct.converters.mil.mil.get_new_symbol())
        spec = mb.TensorSpec(symbols if shape else fixed)
        program = mb.program([spec], opset_version=ct.target.iOS17)(lambda x: mb.abs(x=x, name="y"))
        if as_image:
            program.functions["main"].set_output_types([ct.ImageType(color_layout=color)])
        return ct.convert(
            program,
            inputs=[ct.ImageType("x", shape or fixed, color_layout=color)],
            minimum_deployment_target=ct.target.iOS17,
        )

    return convert


@pytest.mark.parametrize(("layout", "expected"), [("RGB", TENSOR), ("BGR", TENSOR[:, ::-1])])
def test_channel_order(convert, layout, expected):
    model = milrun.Model(convert(layout).package_path)
    assert model.inputs["x"].color == layout.lower()
    for value in (PICTURE, PICTURE.convert("RGBA"), expected):
        np.testing.assert_array_equal(model.predict({"x": value})["y"], expected)


def test_other_modes_are_converted(convert):
    color, gray = (milrun.Model(convert(layout).package_path) for layout in ("RGB", "GRAYSCALE"))
    levels = PIXELS[..., 0]
    for image in (Image.fromarray(levels), Image.fromarray(levels.astype(np.uint16) * 257)):
        np.testing.assert_array_equal(gray.predict({"x": image})["y"][0], [levels])
        np.testing.assert_array_equal(color.predict({"x": image})["y"][0], [levels] * 3)
    np.testing.assert_array_equal(color.predict({"x": PICTURE.quantize(256)})["y"], TENSOR)


@pytest.mark.parametrize(
    ("layout", "image", "mode"),
    [
        ("RGB", PICTURE, "RGBA"),
        ("BGR", PICTURE, "RGBA"),
        ("GRAYSCALE", PICTURE.convert("L"), "L"),
        ("GRAYSCALE_FLOAT16", Image.fromarray(PIXELS[..., 0] / np.float32(8)), "F"),
    ],
)
def test_coremltools_gets_images_back(convert, layout, image, mode):
    output = convert(layout, as_image=True).predict({"x": image})["y"]
    assert output.mode == mode
    np.testing.assert_array_equal(output.convert(image.mode), image)


def test_another_size_is_refused_unless_resized(ct, convert):
    large = Image.new("RGB", (20, 10), (1, 2, 3))
    ranges = ct.Shape((1, 3, ct.RangeDim(2, 16), ct.RangeDim(2, 16)))
    for shape, (width, height) in (
        (None, (6, 4)),
        (ranges, (16, 10)),
        (ct.EnumeratedShapes([(1, 3, 4, 6), (1, 3, 12, 18)]), (18, 12)),
    ):
        model = milrun.Model(convert(shape=shape).package_path)
        with pytest.raises(milrun.InputError, match=f"'x' is an image of 20x10.* {width}x{height}.*resize=True"):
            model.predict({"x": large})
        y = model.predict({"x": large}, resize=True)["y"]
        assert (y.shape, y[0, :, -1, -1].tolist()) == ((1, 3, height, width), [1, 2, 3])


def test_a_cut_file_is_refused(convert):
    PICTURE.save(file := io.BytesIO(), "PNG")
    with pytest.raises(milrun.InputError, match=r"'x'.*truncated"):
        milrun.Model(convert().package_path).predict({"x": Image.open(io.BytesIO(file.getvalue()[:60]))})
