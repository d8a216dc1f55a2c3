"""Gives trained weights to published programs that come without their weight files. The programs stay as they are."""

import math
import re
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file

from . import palette
from .case import Arrays

TURBO = "openai/whisper-large-v3-turbo"
CONSTANT = re.compile(r"> (\w+) = const")
OPERAND = re.compile(r"(\w+) = tensor<\w+, \[([^]]*)\]>\(BLOBFILE\(.*?offset = tensor<uint64, \[\]>\((\d+)\)")

# For each constant in a weight file, the offset and the number of elements of each of its operands.
Places = dict[str, dict[str, tuple[int, int]]]


def copy_writable(source: Path, target: Path) -> None:
    for file in filter(Path.is_file, source.rglob("*")):
        (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def places_in(model: Path) -> Places:
    return {
        name[1]: {role: (int(offset), math.prod(map(int, shape.split(",")))) for role, shape, offset in operands}
        for line in (model / "model.mil").read_text().splitlines()
        if (operands := OPERAND.findall(line)) and (name := CONSTANT.search(line))
    }


def write_weights(model: Path, operands_of: Callable[[str], Arrays]) -> None:
    """`operands_of` is asked for each constant, in the program's order. All but its bytes are stored in fp16."""
    places = places_in(model)
    (model / "weights").mkdir(exist_ok=True)
    with (model / "weights/weight.bin").open("wb") as file:
        file.write(struct.pack("<II", sum(map(len, places.values())), 2))
        for name, operands in places.items():
            arrays = operands_of(name)
            for role, (offset, count) in operands.items():
                code, data = (3, arrays[role]) if arrays[role].dtype == np.uint8 else (1, arrays[role].astype("f2"))
                if data.size != count:
                    raise ValueError(f"{model}: the {role} of {name} has {count} elements, not {data.size}")
                file.seek(offset)
                file.write(struct.pack("<IIQQ", 0xDEADBEEF, code, data.nbytes, offset + 64).ljust(64, b"\0"))
                file.write(data.tobytes())


def fill_parakeet_joint(source: Path, model: Path, repo: str) -> None:
    """FluidInference's JointDecisionv3."""
    layers = {"enc": "encoder_projector", "pred": "decoder.decoder_projector", "joint_net_2": "joint.head"}
    checkpoint = safe_open(hf_hub_download(repo, "model.safetensors"), "np")

    def operands_of(name: str) -> Arrays:
        layer, kind = name.removeprefix("joint_module_").removesuffix("_to_fp16").rsplit("_", 1)
        return {"val": checkpoint.get_tensor(f"{layers[layer]}.{kind}")}

    copy_writable(source, model)
    write_weights(model, operands_of)


class WhisperPart:
    """The encoder or the decoder of Argmax's compressed Whisper. A matrix is a palette plus sparse outliers."""

    def __init__(self, weights: Arrays, side: str, places: Places) -> None:
        self.weights, self.prefix, self.places = weights, f"model.{side}.", places
        self.width = len(weights[f"{self.prefix}layer_norm.weight"])
        self.ready: dict[str, Arrays] = {}
        # The converter numbered the norms, so they are told apart by their order.
        kinds = ["self_attn", "final"] if side == "encoder" else ["self_attn", "encoder_attn", "final"]
        layers = sum(name.endswith("fc1_inlier_module_bias_to_fp16") for name in places)
        norms = [f"layers.{layer}.{kind}_layer_norm" for layer in range(layers) for kind in kinds] + ["layer_norm"]
        for role, kind in (("_gamma_", "weight"), ("_beta_", "bias")):
            for name, norm in zip((name for name in places if role in name), norms, strict=True):
                self.ready[name] = {"val": self.get(f"{norm}.{kind}")}
        if side == "encoder":
            self.prepare_stem()
        else:
            self.prepare_embeddings()

    def get(self, key: str) -> NDArray[Any]:
        return self.weights[self.prefix + key]

    def prepare_stem(self) -> None:
        """Its constants are numbered too. Its outliers are stored dense, so the program does not say how many."""
        numbered = [name for name in self.places if name.startswith(("var_", "op_"))]
        outliers1, zeros, inliers1, bias1, outliers2, inliers2, bias2, positions = numbered
        for key, outliers, inliers, bias in (
            ("conv1", outliers1, inliers1, bias1),
            ("conv2", outliers2, inliers2, bias2),
        ):
            weight = self.get(f"{key}.weight").astype(np.float32)
            mask = np.abs(weight - weight.mean()) > 3 * weight.std()
            self.ready[outliers] = {"val": weight * mask}
            self.ready[inliers] = self.palettize(inliers, f"{key}.weight", mask.ravel())
            self.ready[bias] = {"val": self.get(f"{key}.bias")}
        self.ready[zeros] = {"val": np.zeros(self.width)}
        self.ready[positions] = {"val": self.get("embed_positions.weight").T}

    def prepare_embeddings(self) -> None:
        tokens, positions = self.get("embed_tokens.weight"), self.get("embed_positions.weight").ravel()
        sparse = "embed_positions_outlier_module_weight_to_fp16_sparsified"
        mask = self.outliers_of(positions, sparse)
        self.ready[sparse] = {"mask": np.packbits(mask, bitorder="little"), "nonzero_data": positions[mask]}
        self.ready["embed_positions_inlier_module_weight_to_fp16"] = {"val": positions * ~mask}
        self.ready["embed_tokens_weight_to_fp16"] = {"val": tokens}
        self.ready["linear_0_bias_0_to_fp16"] = {"val": np.zeros(len(tokens))}

    def outliers_of(self, weight: NDArray[Any], sparse: str) -> NDArray[np.bool_]:
        """The elements farthest from the mean, as many as the constant `sparse` has room for."""
        _, count = self.places[sparse]["nonzero_data"]
        wide = weight.astype(np.float32).ravel()
        mask = np.zeros(wide.size, bool)
        mask[np.argpartition(-np.abs(wide - wide.mean()), count)[:count]] = True
        return mask

    def palettize(self, name: str, key: str, mask: NDArray[np.bool_]) -> Arrays:
        """The operands of `name`, for what is not in `mask`. `weights` then holds what the two parts add up to."""
        weight, bits = self.get(key), self.places[name]["lut"][1].bit_length() - 1
        outliers = np.where(mask, weight.ravel(), np.float16(0))
        levels, indices = palette.fit(np.where(mask, np.float16(0), weight.ravel()), bits)
        self.weights[self.prefix + key] = (levels.astype(np.float32)[indices] + outliers).reshape(weight.shape)
        index_bits = np.unpackbits(indices[:, None], axis=1, count=bits, bitorder="little")
        return {"lut": levels, "indices": np.packbits(index_bits, bitorder="little")}

    def operands_of(self, name: str) -> Arrays:
        if name in self.ready:
            return self.ready.pop(name)
        if "_mean_" in name or "_variance_" in name:
            return {"val": np.full(self.width, float("_variance_" in name))}
        key = re.sub(r"layers_(\d+)_", r"layers.\1.", name.split("_inlier_")[0])
        key = key.replace("attn_", "attn.").replace("o_proj", "out_proj")
        if "_bias_" in name:
            return {"val": self.get(f"{key}.bias")}
        weight = self.get(f"{key}.weight").ravel()
        sparse = name.replace("inlier", "outlier").replace("palettized", "sparsified")
        mask = self.outliers_of(weight, sparse)
        self.ready[sparse] = {"mask": np.packbits(mask, bitorder="little"), "nonzero_data": weight[mask]}
        return self.palettize(name, f"{key}.weight", mask)


def fill_whisper_turbo(source: Path, folder: Path) -> Arrays:
    """Argmax's large-v3-v20240930_626MB. Returns the checkpoint's weights as the compression left them."""
    copy_writable(source, folder)
    shutil.copyfile(hf_hub_download(TURBO, "tokenizer.json"), folder / "tokenizer.json")
    weights: Arrays = load_file(hf_hub_download(TURBO, "model.safetensors"))
    for side, name in (("encoder", "AudioEncoder"), ("decoder", "TextDecoder")):
        model = folder / f"{name}.mlmodelc"
        write_weights(model, WhisperPart(weights, side, places_in(model)).operands_of)
    return weights
