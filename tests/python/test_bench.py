"""The benchmark's arithmetic, on made-up times. Nothing here is timed."""

import numpy as np
import pytest

from bench import report
from bench.engines import INT8, MILRUN, ONNX_RUNTIME, OPENVINO, PEERS, TERNARY
from bench.quantize import BLOCK, pack_blocks
from bench.results import speedup
from scripts.wide.models import MODELS


def engine(*times, snr_db=60):
    return {"snr_db": snr_db, "rounds": [{"median_ms": time} for time in times]}


def race_with_lead(lead, snr_db=70):
    return {MILRUN: engine(1, snr_db=snr_db), ONNX_RUNTIME: engine(100, snr_db=120), OPENVINO: engine(lead, snr_db=40)}


def test_a_speedup_is_the_median_of_each_rounds_ratio_to_the_faster_peer():
    race = {MILRUN: engine(1, 4, 2), ONNX_RUNTIME: engine(9, 1, 9), OPENVINO: engine(3, 6, 8)}
    assert speedup(race, MILRUN, PEERS) == 3
    del race[OPENVINO]
    assert speedup(race, MILRUN, PEERS) == 4.5


def test_the_held_out_models_are_summed_up_apart():
    wide = {name: race_with_lead(1 if model.held_out else 8) for name, model in MODELS.items()}
    wide |= {"unet": race_with_lead(0.5), "yolo11n": race_with_lead(2)}
    assert report.wide_tables(wide).replace("\N{MULTIPLICATION SIGN}", "").splitlines()[2:5] == [
        "| Tuned | 20 | **8.00** | 8.00, bc1s-encoder | 70 dB / 40 dB |",
        "| Held out | 10 | **1.00** | 0.50, unet | 70 dB / 40 dB |",
        "| All | 30 | **4.00** | 0.50, unet | 70 dB / 40 dB |",
    ]


def test_int8_is_also_compared_with_the_fastest_peer_that_is_as_accurate():
    race = race_with_lead(3) | {INT8: engine(1, snr_db=35), TERNARY: engine(2, snr_db=34)}
    *_, fastest, as_accurate = report.int8_table(dict.fromkeys(report.LARGE, race)).splitlines()
    assert (fastest.count("**2.00"), as_accurate.count("**3.00")) == (3, 3)


def test_the_readme_names_every_lost_race():
    races = {"won": race_with_lead(1.2), "lost": race_with_lead(0.8), "coarse": race_with_lead(2, snr_db=30)}
    assert report.behind_text({}, races).replace("\N{MULTIPLICATION SIGN}", "").replace("\n", " ") == (
        "milrun is slower than the fastest peer in 1 of 3 races: lost (0.80). "
        "It is less accurate than the faster peer on coarse."
    )
    assert "The closest was won (1.20" in report.behind_text({}, {"won": races["won"], "easy": race_with_lead(3)})


@pytest.mark.parametrize(("asked", "is_ternary", "used"), [(2, True, 2), (2, False, 8), (4, False, 4), (8, False, 8)])
def test_the_peers_blocks_hold_the_weights_to_half_a_step(asked, is_ternary, used):
    random, shape = np.random.default_rng(0), (BLOCK + 40, 5)
    matrix = random.integers(-1, 2, shape) * random.random(5) if is_ternary else random.normal(size=shape)
    packed, scales, bits = pack_blocks(matrix.astype(np.float32), asked)
    assert bits == used
    codes = np.unpackbits(packed, -1, bitorder="little").reshape(5, 2, BLOCK, bits) @ 2 ** np.arange(bits)
    restored = ((codes - 2 ** (bits - 1)) * scales[..., None]).reshape(5, -1)[:, : len(matrix)].T
    assert np.abs(restored - matrix).max() <= (1e-7 if is_ternary else 0.501 * scales.max())
