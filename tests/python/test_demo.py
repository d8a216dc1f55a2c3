import re
import sys

from support import MILRUN, ROOT, run


def test_the_trained_model_reads_every_drawing(tmp_path):
    example, model = ROOT / "examples/digits", tmp_path / "digits.mlmodelc"
    run(sys.executable, example / "train.py", model)
    printed = run(sys.executable, example / "read.py", MILRUN, model, example / "drawings.txt")
    assert "".join(re.findall(r"(\d) \(\d+%\)", printed)) == "0123456789"
