"""The page of `check --html`, as Chromium builds and draws it."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from support import MILRUN, run

pytestmark = pytest.mark.browser

MARKUP = "</title></pre></svg><img src=x onerror=\"document.body.remove()\"><script>alert('x')</script>&amp;"
FOLDER = "<marquee>\"'&lt;"
FAULT_COLOUR, HALF_COLOUR = (0xC6, 0x28, 0x28), (0x25, 0x63, 0xC9)


class Document(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))


@pytest.fixture(scope="module")
def page(ct, tmp_path_factory):
    """Of a model that overflows, with markup in a tensor's name, a weight's name, its path and an input's path."""
    mb, folder = ct.converters.mil.Builder, tmp_path_factory.mktemp("page") / FOLDER
    program = mb.program([mb.TensorSpec((2,))])(
        lambda x: mb.sqrt(x=mb.mul(x=mb.square(x=x, name="big"), y=[2.0, 3.0], name="scaled"), name="y")
    )
    model = ct.convert(program)
    spec = model.get_spec()
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    (mul,) = [op for op in block.operations if op.type == "mul"]
    names = {"big_cast_fp16": MARKUP, mul.inputs["y"].arguments[0].name: f"{MARKUP}_weight"}
    for op in block.operations:
        for each in (*op.outputs, *(argument for value in op.inputs.values() for argument in value.arguments)):
            each.name = names.get(each.name, each.name)
    folder.mkdir()
    ct.models.MLModel(spec, weights_dir=model.weights_dir, skip_model_load=True).save(str(folder / "m.mlpackage"))
    np.save(folder / "x.npy", [3.0, 300.0])
    inputs = ["-i", folder / "x.npy"] * 2
    printed = run(MILRUN, "check", folder / "m.mlpackage", *inputs, "--json", "--html", folder / "page.html", status=3)
    return folder / "page.html", json.loads(printed)


def chromium(path, *options):
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    profile = f"--user-data-dir={path.parent.parent / 'profile'}"
    return run("chromium", "--headless", "--no-sandbox", "--disable-gpu", profile, *offline, *options, path.as_uri())


def test_markup_stays_text(page):
    path, report = page
    dumped = chromium(path, "--dump-dom")
    document = Document(dumped[dumped.index("<html") :])
    assert not {tag for tag, _ in document.elements} & {"img", "script", "marquee", "link"}
    assert not {name for _, attributes in document.elements for name in attributes} & {"src", "onerror"}
    assert {tag for tag, text in document.texts if MARKUP in text} == {"title", "span", "p", "td"}
    assert {tag for tag, text in document.texts if FOLDER in text} == {"title", "p"}
    assert ("h1", "1 fault in 2 input sets") in document.texts
    assert ("pre", report["op_selector"]) in document.texts
    assert sum(tag == "circle" for tag, _ in document.elements) == 2 * len(report["tensors"])


def test_the_plot_shows_the_fault(page, tmp_path):
    chromium(page[0], f"--screenshot={tmp_path / 'page.png'}", "--window-size=1100,900")
    plot = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))[130:600].astype(int)

    def dots(colour):
        """Where the colour is as a dot has it, a quarter transparent, in a square of 3 by 3 pixels."""
        is_near = abs(plot - (0.75 * np.array(colour) + 0.25 * 255)).max(-1) < 12
        return np.nonzero(np.lib.stride_tricks.sliding_window_view(is_near, (3, 3)).all((2, 3)))

    (bad_rows, bad_columns), (good_rows, good_columns) = dots(FAULT_COLOUR), dots(HALF_COLOUR)
    assert good_columns.min() < bad_columns.min()
    # The overflow is the highest dot of the range, and the lowest of the accuracy.
    assert bad_rows.min() < good_rows.min() < good_rows.max() < bad_rows.max()
