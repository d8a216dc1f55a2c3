"""The command reads what NumPy writes, and writes what NumPy does."""

import io
import struct
import zipfile

import numpy as np
import pytest

from support import DOUBLE, MILRUN, run, write_program

X = np.arange(6).reshape(2, 3)


def saved(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def with_header(order, shape="(2, 3)"):
    header = f'{{"shape":{shape},"descr":"<i8","fortran_order":{order}}}\n'.encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + X.tobytes("F")


@pytest.fixture
def double(tmp_path):
    """Runs on a file, and returns the result or the error."""

    def double(name, contents=None, status=0):
        if contents is not None:
            (tmp_path / name).write_bytes(contents)
        model = write_program(tmp_path, DOUBLE)
        printed = run(MILRUN, "run", model, "-i", f"x={tmp_path / name}", "-o", tmp_path / "out", status=status)
        return printed if status else np.load(tmp_path / "out/y.npy").tolist()

    return double


@pytest.mark.parametrize(("version", "byte_order", "order"), [(1, "<", "F"), (2, ">", "C"), (3, ">", "F")])
def test_each_version_type_and_order(double, version, byte_order, order):
    for code in "?bBhHiIqQefdg":
        x = X.astype(byte_order + code, order)
        assert double("x.npy", saved(x, (version, 0))) == (2 * x.astype("f4")).tolist(), code


def test_a_header_is_read_as_python_would(double):
    contents = with_header("\n\tTrue ", "(2,\n\t3)")
    assert double("x.npy", contents) == (2 * np.load(io.BytesIO(contents))).tolist() == (2 * X).tolist()
    assert "neither True nor False" in double("x.npy", with_header("1"), status=1)
    assert "'fortran_order' twice" in double("x.npy", with_header('False,"fortran_order":True'), status=1)
    assert "version 1.1 is unknown" in double("x.npy", saved(X).replace(b"NUMPY\1\0", b"NUMPY\1\1"), status=1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 0])
def test_archives(double, tmp_path, monkeypatch, save, zip64_limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    save(tmp_path / "x.npz", é=np.zeros((0, 2)), x=np.asfortranarray(X))
    assert double("x.npz") == (2 * X).tolist()


def test_damage_to_a_large_array_is_found(double, tmp_path):
    np.savez(tmp_path / "x.npz", x=X, large=np.zeros(65 << 20, "u1"))
    with (tmp_path / "x.npz").open("r+b") as file:
        file.seek(1 << 20)
        file.write(b"\1")
    assert "x.npz/large.npy: the zip archive is damaged" in double("x.npz", status=1)
    (tmp_path / "x.npz").unlink()


def test_outputs_have_the_bytes_that_numpy_writes(tmp_path):
    functions = """
    func main<ios18>(tensor<fp32, [2, 3]> x) {
        tensor<bool, [2, 3]> large = greater(x = x, y = fp32(2));
        tensor<fp32, [3]> sums = reduce_sum(x = x, axes = tensor<int32, [1]>([0]));
        fp32 total = reduce_sum(x = x);
    } -> (large, sums, total);
    """
    np.save(tmp_path / "x.npy", x := X.astype("f4"))
    run(MILRUN, "run", write_program(tmp_path, functions), "-i", tmp_path / "x.npy", "-o", tmp_path / "out")
    for name, array in {"large": x > 2, "sums": x.sum(0), "total": np.array(x.sum())}.items():
        assert (tmp_path / f"out/{name}.npy").read_bytes() == saved(array)
