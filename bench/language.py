"""Times SmolLM2-135M in milrun and llama.cpp, on the same weights. As a command, it only prints the rates."""

import argparse
import json
import subprocess
import time
from pathlib import Path
from typing import Any, Literal

import numpy as np

import milrun
from bench.engines import INT8, LLAMA, MILRUN, THREADS
from bench.report import generation_table
from bench.results import Race

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 128
# The model goes on counting, so it does not end early. Digits and spaces are a token each.
PROMPT = " ".join(map(str, range(10, 53)))[:TOKENS]
# The folder of milrun's model, and llama.cpp's name for the same form of weights.
FORMS = {"smollm2": "F16", "smollm2-int4": "Q4_0"}
TITLES = {"F16": "fp16", "Q4_0": "int4"}
ENGINES: dict[str, Literal["auto", "int8"]] = {MILRUN: "auto", INT8: "int8"}

Speeds = tuple[float, float]  # Tokens a second, of prefill and of decoding.


def write_gguf(path: Path) -> None:
    import gguf
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(NAME)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    add_vocabulary(writer, AutoTokenizer.from_pretrained(NAME))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring channels together, and transformers those half a head apart.
            weight = (
                weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).reshape(weight.shape)
            )
        dtype = np.float16 if weight.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.astype(dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer: Any, tokenizer: Any) -> None:
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def prepare(models: Path, programs: Path) -> Path:
    from scripts.trained.case import creating

    if not (folder := models / "smollm2-gguf").exists():
        with creating(folder) as partial:
            write_gguf(partial / "F16.gguf")
            # Without --pure, the output layer would keep 8 bits, and so be more work than in milrun's model.
            quantize = [programs / "llama-quantize", "--pure", partial / "F16.gguf", partial / "Q4_0.gguf", "Q4_0", "1"]
            subprocess.run([str(word) for word in quantize], check=True, capture_output=True)
    return folder


def check_same_model(generator: milrun.TextGenerator, programs: Path, gguf: Path) -> None:
    prompt = "The capital of France is"
    command = [programs / "llama-completion", "-m", gguf, "-p", prompt, "-n", 12, "--temp", 0, "-t", 1, "-c", 256]
    theirs = subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True).stdout
    if (ours := generator.generate(prompt, max_tokens=12).text) not in theirs:
        raise SystemExit(f"the engines disagree: milrun writes {ours!r}, and llama.cpp {theirs!r}")


def time_milrun(generator: milrun.TextGenerator) -> Speeds:
    """This includes tokenizing, choosing each token and decoding it, which llama-bench leaves out."""
    start = time.perf_counter()
    generation = generator.generate(PROMPT, max_tokens=TOKENS + 1, stream=True)
    next(generation)
    first = time.perf_counter()
    list(generation)
    end = time.perf_counter()
    if (len(generation.prompt_tokens), len(generation.tokens)) != (TOKENS, TOKENS + 1):
        raise SystemExit(f"{len(generation.prompt_tokens)} tokens were read, and {len(generation.tokens)} written")
    return TOKENS / (first - start), TOKENS / (end - first)


def time_llama(programs: Path, gguf: Path) -> Speeds:
    """The better of with and without flash attention."""

    def best(options: str) -> float:
        command = f"-t {THREADS} -r 1 -fa 0,1 -o json {options}".split()
        output = subprocess.run(
            [programs / "llama-bench", "-m", gguf, *command], check=True, capture_output=True
        ).stdout
        return max(float(result["avg_ts"]) for result in json.loads(output))

    return best(f"-p {TOKENS} -n 0"), best(f"-p 0 -n {TOKENS} -d {TOKENS}")


def race(programs: Path, models: Path, rounds: int) -> dict[str, dict[str, Race]]:
    """For each form of weights, the time of a token in prefill and in decoding."""
    ggufs = prepare(models, programs)
    check_same_model(milrun.TextGenerator(models / "smollm2"), programs, ggufs / "F16.gguf")
    results = {}
    for name, form in FORMS.items():
        ours = {
            engine: milrun.TextGenerator(models / name, precision=precision, threads=THREADS)
            for engine, precision in ENGINES.items()
        }
        for generator in ours.values():
            generator.generate(PROMPT, max_tokens=4)
        speeds: dict[str, list[Speeds]] = {engine: [] for engine in [*ours, LLAMA]}
        for _ in range(rounds):
            for engine, generator in ours.items():
                speeds[engine].append(time_milrun(generator))
            speeds[LLAMA].append(time_llama(programs, ggufs / f"{form}.gguf"))
        results[TITLES[form]] = {
            phase: {
                engine: {"rounds": [{"median_ms": 1000 / rates[index]} for rates in turns]}
                for engine, turns in speeds.items()
            }
            for index, phase in enumerate(("prefill", "decoding"))
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.language", description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with llama-bench and llama.cpp's other programs")
    parser.add_argument("--models", type=Path, default=Path(".cache/models"), help="the folder of `make models`")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(generation_table(race(args.programs, args.models, args.rounds)))


if __name__ == "__main__":
    main()
