"""Makes image files of the kinds that Pillow alone does not write."""

import io
import itertools
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

# The XYZ of the red, green and blue of Display P3 and of sRGB, under D50.
DISPLAY_P3 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
SRGB = (0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)


def saved(image, kind, **options):
    """Without loss, where the format allows it."""
    if kind == "HEIC":
        return heic(saved(image, "PNG", **options))
    best = {"WEBP": {"lossless": True}, "JPEG": {"quality": 100, "subsampling": 0}}
    best["AVIF"] = {"quality": 100, "subsampling": "4:4:4", "max_threads": 1}
    image.save(file := io.BytesIO(), kind, **best.get(kind, {}) | options)
    return file.getvalue()


def heic(file, *options):
    """From a PNG or JPEG file, by libheif's encoder."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "a.png" if file.startswith(b"\x89PNG") else "a.jpg")).write_bytes(file)
        command = ["heif-enc", "-q", "100", "-p", "preset=ultrafast", *options, "-o", f"{folder}/a.heic", source]
        subprocess.run(command, check=True, capture_output=True)
        return Path(folder, "a.heic").read_bytes()


def heic_grid(tile, size, declared=None):
    """As phones save photos. `tile` is a HEIC file of 64x64 pixels, which is repeated 2 by 2 and cut to `size`."""

    def box(kind, *parts):
        return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)

    def contents(kind):
        at = tile.index(kind)
        return tile[at + 4 : at - 4 + int.from_bytes(tile[at - 4 : at], "big")]

    grid, pixels, tiles = struct.pack(">xxBBHH", 1, 1, *size), contents(b"mdat"), range(2, 6)
    start = box(b"ftyp", b"heic\0\0\0\0mif1heic")
    at = len(start) + 8
    places = [(1, at, len(grid)), *((item, at + len(grid), len(pixels)) for item in tiles)]
    kinds = [(1, b"grid"), *((item, b"hvc1") for item in tiles)]
    sizes = [box(b"ispe", struct.pack(">4xII", *each)) for each in (declared or size, (64, 64))]
    links = struct.pack(">4xIHBB", 5, 1, 1, 1), *(struct.pack(">HBBB", item, 2, 2, 0x83) for item in tiles)
    meta = [
        box(b"hdlr", bytes(8), b"pict", bytes(13)),
        box(b"pitm", struct.pack(">4xH", 1)),
        box(b"iloc", struct.pack(">4xBxH", 0x44, 5), *(struct.pack(">HHHII", i, 0, 1, *span) for i, *span in places)),
        box(b"iinf", struct.pack(">4xH", 5), *(box(b"infe", struct.pack(">B3xH2x4sx", 2, *kind)) for kind in kinds)),
        box(b"iref", bytes(4), box(b"dimg", struct.pack(">6H", 1, 4, *tiles))),
        box(b"iprp", box(b"ipco", *sizes, box(b"hvcC", contents(b"hvcC"))), box(b"ipma", *links)),
    ]
    return start + box(b"mdat", grid, pixels) + box(b"meta", bytes(4), *meta)


def exif(orientation):
    data = Image.Exif()
    data[0x112] = orientation
    return data.tobytes()


def tiff(pixels, photometric, *, extra=None, planar=False, tile=None, order="<", tags=None):
    """Uncompressed, from [height, width, samples]. `extra` is 1 for premultiplied alpha and 2 for plain."""
    height, width, samples = pixels.shape
    pixels = pixels.astype(pixels.dtype.newbyteorder(order))
    rows, columns = (tile, tile) if tile else (3, width)
    if tile:
        pixels = np.pad(pixels, [(0, -height % tile), (0, -width % tile), (0, 0)])
    blocks = [
        plane[top : top + rows, left : left + columns].tobytes()
        for plane in (pixels.transpose(2, 0, 1) if planar else [pixels])
        for top in range(0, height, rows)
        for left in range(0, width, columns)
    ]
    sizes = [len(block) for block in blocks]
    *offsets, end = itertools.accumulate(sizes, initial=8)
    fields = {256: [width], 257: [height], 258: [8 * pixels.itemsize] * samples, 262: [photometric], 277: [samples]}
    fields |= {284: [1 + planar]} | ({} if extra is None else {338: [extra]})
    fields |= {322: [tile], 323: [tile], 324: offsets, 325: sizes} if tile else {273: offsets, 278: [rows], 279: sizes}
    lists = entries = b""
    for tag, values in sorted((fields | (tags or {})).items()):
        entries += struct.pack(f"{order}HHII", tag, 4, len(values), end + len(lists) if values[1:] else values[0])
        lists += struct.pack(f"{order}{len(values)}I", *values)
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, end + len(lists))
    return header + b"".join(blocks) + lists + struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)


def bmp_with_alpha(pixels):
    """From [height, width, 4], with the top row first."""
    height, width, _ = pixels.shape
    info = struct.pack("<IiiHHI20x4I", 108, width, -height, 1, 32, 3, *(255 << 8 * byte for byte in range(4)))
    return struct.pack("<2sI4xI", b"BM", 122 + pixels.size, 122) + info.ljust(108, b"\0") + pixels.tobytes()


def _fixed(*numbers):
    return struct.pack(f">{len(numbers)}i", *(round(number * 65536) for number in numbers))


def _profile(kind, space, tags):
    white = _fixed(0.9642, 1, 0.8249)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white} | tags
    *offsets, size = itertools.accumulate(map(len, tags.values()), initial=132 + 12 * len(tags))
    header = struct.pack(">I4xI4s4s4s12x4s28x", size, 0x2100000, kind, space, b"XYZ ", b"acsp") + white
    table = b"".join(struct.pack(">4sII", name, at, len(tags[name])) for name, at in zip(tags, offsets, strict=True))
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + b"".join(tags.values())


def rgb_profile(primaries):
    """With sRGB's tone curve."""
    curve = b"para\0\0\0\0\0\3\0\0" + _fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    tags = {}
    for letter, primary in zip([b"r", b"g", b"b"], primaries, strict=True):
        tags |= {letter + b"XYZ": b"XYZ \0\0\0\0" + _fixed(*primary), letter + b"TRC": curve}
    return _profile(b"mntr", b"RGB ", tags)


def linear_gray_profile():
    return _profile(b"mntr", b"GRAY", {b"kTRC": b"curv" + bytes(8)})


def swapped_inks_profile():
    """A press whose cyan takes away blue light, and whose yellow takes away red."""
    corners = [[1 - y, 1 - m, 1 - c] * np.array(1 - k) @ SRGB for c, m, y, k in itertools.product((0, 1), repeat=4)]
    line = struct.pack(">HH", 0, 65535)
    table = b"mft2\0\0\0\0\4\3\2\0" + _fixed(*np.eye(3).ravel()) + struct.pack(">HH", 2, 2) + line * 4
    table += np.rint(np.array(corners) * 32768).astype(">u2").tobytes() + line * 3
    return _profile(b"prtr", b"CMYK", {b"A2B0": table})
