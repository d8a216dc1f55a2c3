"""An error advises only what can be done through the interface that raised it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import milrun
from milrun._advice import for_python
from support import MILRUN, ROOT, run

OF_THE_COMMAND = re.compile(r"(?<![\w-])--[a-z]|'milrun [a-z]+'")


@pytest.fixture(scope="module")
def model(ct):
    mb = ct.converters.mil.Builder
    program = mb.program([mb.TensorSpec((1, 3, 4, 6)), mb.TensorSpec((1,))])(
        lambda x, z: mb.add(x=mb.linear(x=x, weight=np.ones((1 << 16, 6), np.float32)), y=z, name="y")
    )
    return ct.convert(program, inputs=[ct.ImageType("x", (1, 3, 4, 6)), ct.TensorType("z", (1,))])


INPUTS = {"x": Image.new("RGB", (6, 4)), "z": np.ones(1)}


def message_of(function, *arguments):
    with pytest.raises(milrun.Error) as raised:
        function(*arguments)
    return str(raised.value)


def test_no_message_of_the_library_keeps_a_flag_in_python():
    """Reads the sources, so that a new message cannot be missed."""
    literal = r'"(?:[^"\\\n]|\\.)*"'
    texts = [
        "".join(piece[1:-1] for piece in re.findall(literal, pieces))
        for path in (ROOT / "src").rglob("*.[ch]*")
        if path.relative_to(ROOT / "src").parts[0] not in ("cli", "server")
        for pieces in re.findall(rf"(?:{literal}\s*)+", path.read_text())
    ]
    advice = [text for text in texts if OF_THE_COMMAND.search(text)]
    assert advice
    assert [text for text in advice if OF_THE_COMMAND.search(for_python(text))] == []


def test_missing_inputs(model):
    direct = milrun.Model(model.package_path)
    assert message_of(direct.predict, {}).endswith("inputs 'x', 'z' are missing")
    for runner in (direct, model):
        assert message_of(runner.predict, {"x": INPUTS["x"]}).endswith("input 'z' is missing")
    assert "--random-inputs" in run(MILRUN, "run", model.package_path, status=1)


def test_an_image_of_another_size(model):
    inputs = INPUTS | {"x": Image.new("RGB", (9, 9))}
    assert message_of(model.predict, inputs).endswith("takes is 6x4. Resize it first")
    assert message_of(milrun.Model(model.package_path).predict, inputs).endswith("or pass resize=True")


def test_a_damaged_bundle(ct, model, tmp_path):
    bundle = Path(shutil.copytree(model.get_compiled_model_path(), tmp_path / "model.mlmodelc"))
    (bundle / "weights/weight.bin").unlink()
    for load in (milrun.Model, ct.models.CompiledMLModel):
        assert message_of(load, str(bundle)).endswith("weight.bin is missing; download it too")
    (bundle / "coremldata.bin").write_bytes(b"cut")
    assert "model.mil as the model" in message_of(milrun.Model, bundle)
    assert re.fullmatch(r"(?!.*model\.mil).*coremldata\.bin.*", message_of(ct.models.CompiledMLModel, str(bundle)))


def test_the_memory_limit(model):
    direct = milrun.Model(model.package_path)
    milrun.set_max_memory("1M")
    try:
        assert "(set by milrun.set_max_memory)" in message_of(direct.predict, INPUTS)
        assert "(set by MILRUN_MAX_MEMORY or milrun.set_max_memory)" in message_of(model.predict, INPUTS)
    finally:
        milrun.set_max_memory(None)
