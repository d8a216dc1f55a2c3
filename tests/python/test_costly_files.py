"""Small files that ask for far more memory or work than their size suggests."""

import json
import struct
import zlib

import numpy as np
import pytest

from support import DOUBLE, MILRUN, run, write_program

ONE = "tensor<fp32, [1]>"


def main(body, parameters=f"{ONE} x", attributes=""):
    return f"func main<ios18>({parameters}) {attributes} {{ {body} }} -> (y);"


def field(number, data):
    def varint(value):
        return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])

    return varint(number << 3 | 2) + varint(len(data)) + data


def png(chunks):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header, pixel = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(b"\0\7")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, *chunks, pixel, b"IEND"]))


def progressive_jpeg(side, scans):
    """Each scan says in a few bytes that all blocks are empty."""

    def segment(marker, data):
        return struct.pack(">BBH", 255, marker, len(data) + 2) + data

    tables = segment(0xDB, b"\0" + b"\1" * 64) + segment(0xC4, b"\x10\1" + b"\0" * 15 + b"\xe0")
    frame = segment(0xC2, struct.pack(">BHHB", 8, side, side, 1) + b"\1\x11\0")
    scan = segment(0xDA, b"\1\1\0\1\x3f\x10") + b"\0" * (side * side // 2**19 + 2)
    return b"\xff\xd8" + tables + frame + scan * scans + b"\xff\xd9"


@pytest.fixture(scope="module")
def image_model(ct):
    mb = ct.converters.mil.Builder
    program = mb.program([mb.TensorSpec((1, 1, 1, 1))], opset_version=ct.target.iOS17)(lambda x: mb.abs(x=x))
    image = ct.ImageType("x", (1, 1, 1, 1), color_layout=ct.colorlayout.GRAYSCALE)
    return ct.convert(program, inputs=[image], minimum_deployment_target=ct.target.iOS17)


def test_the_text_of_a_png_is_not_inflated(image_model, tmp_path):
    def peak_mb(chunks):
        (path := tmp_path / "x.png").write_bytes(png(chunks))
        printed = run(MILRUN, "bench", image_model.package_path, "-i", path, "--runs", 1, "--json")
        return json.loads(printed)["peak_rss_mb"]

    assert peak_mb([b"zTXtkey\0\0" + zlib.compress(b"a" * 7_000_000)] * 20) < peak_mb([]) + 5


def test_the_scans_of_a_jpeg_have_limits(image_model, tmp_path):
    def outcome(side, scans, status):
        (path := tmp_path / "x.jpg").write_bytes(progressive_jpeg(side, scans))
        return run(MILRUN, "run", image_model.package_path, "-i", path, "--resize", "--max-memory=16M", status=status)

    outcome(1024, 500, status=0)
    assert "past the limit of 500 scans" in outcome(1024, 501, status=1)
    # Its pixels alone would fit.
    assert "the limit is 16 MB" in outcome(1800, 2, status=1)


MANY = 500_000
LONG_LISTS = {
    "attribute": main(
        f"{ONE} y = abs(x = x);", attributes=f"[FlexibleShapeInformation = tuple<int32>(({'0,' * MANY}0))]"
    ),
    "operands": main(f"tensor<fp32, [?]> y = concat(values = ({'x,' * MANY}x), axis = int32(0));"),
    "results": main(f"{f'{ONE} a,' * MANY} {ONE} y = split(x = x);"),
    "strings": main("tensor<string, [?]> y = const()[val = tensor<string, [?]>([" + '"",' * MANY + '""])];'),
    "blocks": main(f"{ONE} y = cond(pred = x) {'{} -> ()' * MANY};"),
    "ops": main("write_state();" * MANY + f"{ONE} y = abs(x = x);"),
}


@pytest.mark.parametrize("name", LONG_LISTS)
def test_the_lists_of_a_text_count(tmp_path, name):
    path = write_program(tmp_path, LONG_LISTS[name])
    assert "the limit is 8 MB" in run(MILRUN, "run", path, "--random-inputs", "--max-memory=8M", status=1)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("m.mlmodel", field(2, b"") + field(502, field(2, b"") * MANY)),
        ("m.mlmodel", field(2, field(1, b"") * 50_000) + field(502, b"")),
        ("metadata.json", b"[" + b"0," * MANY + b"0]"),
    ],
    ids=["functions", "inputs", "json"],
)
def test_the_lists_of_a_description_count(tmp_path, name, contents):
    write_program(tmp_path, DOUBLE)
    (tmp_path / name).write_bytes(contents)
    model = tmp_path / name if name.endswith(".mlmodel") else tmp_path
    assert "the limit is 8 MB" in run(MILRUN, "run", model, "--random-inputs", "--max-memory=8M", status=1)


def test_the_index_of_a_mask_counts(tmp_path):
    """The mask takes 64 KB, and its index 4 KB for each op."""
    size = 1 << 16
    body = f"tensor<uint8, [{size}]> m = const()[val = tensor<uint8, [{size}]>([1{',0' * (size - 1)}])];"
    body += (
        f"{ONE} v = const()[val = {ONE}([1])]; tensor<int32, [1]> s = const()[val = tensor<int32, [1]>([{size * 8}])];"
    )
    for i in range(2000):
        body += f"tensor<fp32, [?]> w{i} = constexpr_sparse_to_dense(nonzero_data = v, mask = m, shape = s);"
    path = write_program(tmp_path, main(f"{body} {ONE} y = abs(x = x);"))
    printed = run(MILRUN, "run", path, "-i", "x=1", "--max-memory=8M", status=1)
    assert "constexpr_sparse_to_dense" in printed
    assert "the limit is 8 MB" in printed


def test_folds_that_are_thrown_away_use_up_the_budget(tmp_path):
    """Each would write 16 MB, and 800 GB in all."""
    count = 50_000
    body = "tensor<int32, [1]> n = add(x = tensor<int32, [1]>([3999999]), y = int32(1));"
    body += "".join(f"{ONE} f{i} = fill(shape = n, value = fp32({i}));" for i in range(count))
    body += f"tensor<fp32, [?]> y = concat(values = ({','.join(f'f{i}' for i in range(count))}), axis = int32(0));"
    printed = run(MILRUN, "run", write_program(tmp_path, main(body)), "-i", "x=1", "--max-memory=1G", status=1)
    assert "it gives tensor<fp32, [4000000]>" in printed


@pytest.mark.parametrize(
    "op", ["add(x = v{}, y = fp32(1))", "batch_norm(x = v{}, mean = m, variance = s, epsilon = e)"]
)
def test_the_constants_that_passes_make_have_a_budget(tmp_path, op):
    """A scale and a shift for each op would take 260 MB."""
    wide, line = "tensor<fp32, [1, 32768, 1]>", "tensor<fp32, [32768]>"
    body = "fp32 e = const()[val = fp32(0)];"
    for name, value in ("m", -1), ("s", 1):
        body += f"{line} {name} = const()[val = {line}({[value] * 32768})];"
    body += f"{wide} v0 = layer_norm(x = x, axes = tensor<int32, [1]>([1]));"
    body += "".join(f"{wide} v{i + 1} = {op.format(i)};" for i in range(1000))
    path = write_program(tmp_path, main(f"{body} fp32 y = reduce_max(x = v1000);", f"{wide} x"))
    np.save(tmp_path / "x.npy", np.zeros((1, 32768, 1), np.float32))
    run(MILRUN, "run", path, "-i", tmp_path / "x.npy", "-o", tmp_path, "--max-memory=64M")
    assert np.load(tmp_path / "y.npy") == 1000


def test_random_inputs_suit_near_uses_after_long_searches(tmp_path):
    """The first inputs lead into a chain that uses up the search, and the last one is an index."""
    names = [f"x{i}" for i in range(1000)]
    body = f"tensor<fp32, [?]> v0 = concat(values = ({','.join(names)}), axis = int32(0));"
    body += "".join(f"tensor<fp32, [1000]> v{i + 1} = floor(x = v{i});" for i in range(5000))
    body += "tensor<fp32, [500]> g = gather(x = v5000, indices = z); tensor<int32, [500]> y = identity(x = z);"
    parameters = "".join(f"{ONE} {name}," for name in names) + "tensor<int32, [500]> z"
    run(MILRUN, "run", write_program(tmp_path, main(body, parameters)), "--random-inputs", "-o", tmp_path)
    indices = np.load(tmp_path / "y.npy")
    assert 0 <= indices.min() < 100 < 900 < indices.max() < 1000
