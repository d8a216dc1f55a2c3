"""Classifies a folder of 12-megapixel JPEG files with ResNet-18, and rewrites that section of docs/performance.md.

The peer is a PyTorch DataLoader that feeds ONNX Runtime. Each of its three ways to decode gets the workers, threads and
batch size that were quickest in a trial. Its time leaves out Python's start, and milrun's is that of the whole command.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from bench.engines import THREADS
from bench.page import number, table, times, write_section
from scripts.trained.case import creating

PHOTO_SIZE = (4032, 3024)
DISTINCT_PHOTOS = 40
TRIAL_PHOTOS = 48
# timm's settings for resnet18.a1_in1k.
SCALED, CROPPED = 235, 224
DECODERS = {"pillow": "Pillow", "torchvision": "torchvision's decoder", "draft": "Pillow's `draft`"}


@dataclass
class Result:
    seconds: float
    megabytes: float
    best: list[int]


def write_photos(folder: Path) -> None:
    """Parts of two real photos, enlarged. Noise like a sensor's makes each file as large as a phone's, about 3 MB."""
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(0)
    sources = load_sample_images().images
    for index in range(DISTINCT_PHOTOS):
        left, top = map(int, random.integers(0, (200, 100)))
        part = Image.fromarray(sources[index % len(sources)]).crop((left, top, left + 432, top + 324))
        pixels = np.asarray(part.resize(PHOTO_SIZE, Image.Resampling.BICUBIC), np.float32)
        pixels += 4 * random.standard_normal((*pixels.shape[:2], 1), np.float32)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index:02}.jpg", quality=92)


def link_photos(sources: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for index, source in zip(range(count), itertools.cycle(sorted(sources.iterdir()))):
        (folder / f"{index:04}.jpg").symlink_to(source.absolute())
    return folder


def export_peer(file: Path) -> None:
    """It takes bytes and normalizes them itself, which spares the workers that work."""
    import timm
    import torch

    from scripts.trained.vision import SOURCES, Classifier, OnPixels

    network = timm.create_model(f"hf_hub:{SOURCES['resnet18']}", pretrained=True)
    model = OnPixels(Classifier(network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])).eval()
    pixels = torch.zeros(1, 3, CROPPED, CROPPED, dtype=torch.uint8)
    torch.onnx.export(model, (pixels,), file, input_names=["image"], dynamic_axes={"image": {0: "batch"}})


def run_peer(model: str, folder: str, decoder: str, workers: str, threads: str, batch: str) -> None:
    """Runs in a process of its own, and prints a Result."""
    import onnxruntime
    import torch
    from torchvision import io
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    resize = v2.Resize(SCALED, v2.InterpolationMode.BICUBIC)
    transform = v2.Compose([resize, v2.CenterCrop(CROPPED), v2.PILToTensor()])

    def load(paths: list[Path]) -> Any:
        return torch.stack([transform(decode(path)) for path in paths])

    def decode(path: Path) -> Any:
        if decoder == "torchvision":
            return io.decode_jpeg(io.read_file(str(path)))
        image = Image.open(path)
        if decoder == "draft":
            image.draft("RGB", (SCALED, SCALED))
        return image

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options)
    start = time.perf_counter()
    paths = sorted(Path(folder).iterdir())
    loader = torch.utils.data.DataLoader(paths, int(batch), num_workers=int(workers), collate_fn=load)
    best = [int(row.argmax()) for pixels in loader for row in session.run(None, {"image": pixels.numpy()})[0]]
    seconds = time.perf_counter() - start
    # getrusage would give the peak of the parent process.
    kilobytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(json.dumps([seconds, kilobytes / 1000, best]))


def time_peer(model: Path, folder: Path, decoder: str, settings: tuple[int, int, int]) -> Result:
    command = [sys.executable, "-m", "bench.photos", "peer", str(model), str(folder), decoder, *map(str, settings)]
    return Result(*json.loads(subprocess.check_output(command)))


def time_milrun(args: argparse.Namespace, folder: Path, *options: str) -> Result:
    numbers = ",".join(map(str, range(1000)))
    command = [args.build / "milrun", "classify", args.models / "resnet18", folder, "--classes", numbers, *options]
    # A child process inherits its parent's peak memory, so the command is started from a small one.
    done = subprocess.run(["/usr/bin/time", "-f", "%e %M", *command], capture_output=True, text=True, check=True)
    seconds, kilobytes = map(float, done.stderr.split()[-2:])
    return Result(seconds, kilobytes / 1000, [int(line.split()[0]) for line in done.stdout.splitlines()])


def race(args: argparse.Namespace, scratch: Path) -> str:
    if not (sources := args.models / "large-photos").exists():
        with creating(sources) as folder:
            write_photos(folder)
    export_peer(peer := scratch / "peer.onnx")
    few, many = link_photos(sources, scratch / "few", TRIAL_PHOTOS), link_photos(sources, scratch / "many", args.count)
    results = {
        "`milrun classify`": time_milrun(args, many),
        "`milrun classify --draft`": time_milrun(args, many, "--draft"),
    }
    for decoder, name in DECODERS.items():
        choices = [(THREADS, 1, 1), (THREADS, 1, 4), (THREADS, THREADS, 4), (THREADS + 1, THREADS, 1)]
        _, settings = min((time_peer(peer, few, decoder, each).seconds, each) for each in choices)
        print(f"{decoder}: workers, threads and batch {settings}", flush=True)
        results[f"DataLoader with {name}"] = time_peer(peer, many, decoder, settings)
    own, reference = results["`milrun classify`"], results["DataLoader with Pillow"].best
    rows = [
        [
            name,
            number(args.count / result.seconds),
            times(result.seconds / own.seconds),
            f"{result.megabytes:.0f} MB",
            f"{np.mean(np.equal(result.best, reference)):.1%}",
        ]
        for name, result in results.items()
    ]
    size = np.mean([file.stat().st_size for file in sources.iterdir()]) / 1e6
    return (
        table([f"{args.count} files of {size:.1f} MB", "Photos a second", "Time", "Peak memory", "Same class"], rows)
        + f"\n\nFor {TRIAL_PHOTOS} files, milrun's peak is {time_milrun(args, few).megabytes:.0f} MB."
    )


def main() -> None:
    if sys.argv[1:2] == ["peer"]:
        return run_peer(*sys.argv[2:])
    parser = argparse.ArgumentParser(prog="python -m bench.photos", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--models", type=Path, default=Path(".cache/models"), help="as scripts.trained fills it")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--dry-run", action="store_true", help="print the figures, and leave the manual as it is")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with TemporaryDirectory() as scratch:
        print(text := race(args, Path(scratch)))
    return None if args.dry_run else write_section("photos", text)


if __name__ == "__main__":
    main()
