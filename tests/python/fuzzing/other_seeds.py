"""Seeds for the targets that take arrays, tokenizers, chat templates, lists and requests."""

import base64
import gzip
import io
import itertools
import json
import struct
import wave
import zipfile
import zlib

import numpy as np
from PIL import Image

from test_chat_templates import FAMILIES, SNIPPETS
from test_lists import BAD_LISTS, DOUBTFUL_LISTS, LISTS
from toy_language_model import CHATML

from .model_seeds import zipped

TEXT = "ab  a<s>b, Éé\u0301 ﬁ 12 字\t'll 😀 the <mask> abba.\n"


def arrays(_):
    def npy(array, version=None):
        np.lib.format.write_array(file := io.BytesIO(), array, version)
        return file.getvalue()

    values = np.arange(-2, 10).reshape(2, 3, 2)
    for dtype in "?", "i1", "u1", ">i2", "u2", "i4", ">u4", "i8", "u8", "f2", ">f4", "f8", "g", "c8", "U2", "i1,f4":
        yield {"a.npy": npy(values.astype(dtype))}
    for array, version in (np.asfortranarray(values), (2, 0)), (np.array(1.5), (3, 0)), (np.zeros((0, 3)), None):
        yield {"a.npy": npy(array, version)}
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        yield {"a.npz": zipped({"a.npy": npy(values.astype("f4")), "b/c.npy": npy(values > 0)}, method)}
    np.savez(file := io.BytesIO(), x=values)
    yield {"a.npz": file.getvalue()}
    limits = zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT
    zipfile.ZIP64_LIMIT = zipfile.ZIP_FILECOUNT_LIMIT = 0
    with_extensions = zipped({"a.npy": npy(values), "b.npy": npy(values)}, zipfile.ZIP_DEFLATED)
    zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT = limits
    yield {"a.npz": with_extensions}


def lists(_):
    for name, contents, *_ in (*LISTS.items(), *DOUBTFUL_LISTS, *BAD_LISTS):
        if len(contents) < 1000:
            yield {name.replace(" ", "-"): contents}


def step(kind, **fields):
    return {"type": kind, **fields}


def character_map():
    """SentencePiece's trie, with the one rule that a tab becomes a space."""
    units = [0] * 256
    units[9], units[8] = 1 << 10 | 0x100 | 9, 1 << 31
    return base64.b64encode(struct.pack("<I256I", 1024, *units) + b" \0").decode()


def tokenizer(_):
    tokens = [
        "<unk>",
        "<s>",
        "</s>",
        "a",
        "b",
        "ab",
        "▁",
        "▁a",
        "Ġ",
        "##b",
        "b</w>",
        "<0xC3>",
        "<0x89>",
        "ba",
        "字",
        ",",
    ]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    merges = ["a b", "▁ a", "b a"]
    models = [
        step("BPE", vocab=vocabulary, merges=merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        step("BPE", vocab=vocabulary, merges=[["a", "b"]], ignore_merges=True, end_of_word_suffix="</w>", dropout=None),
        step("BPE", vocab=vocabulary, merges=["a ##b"], continuing_subword_prefix="##", unk_token="<unk>"),
        step(
            "WordPiece", vocab=vocabulary, unk_token="<unk>", continuing_subword_prefix="##", max_input_chars_per_word=9
        ),
        step("WordLevel", vocab=vocabulary, unk_token="<unk>"),
        step("Unigram", vocab=[[token, -0.5 * len(token)] for token in tokens], unk_id=0, byte_fallback=True),
    ]
    replace = step("Replace", pattern={"Regex": " {2,}|[[:alpha:][,.]]$"}, content="▁")
    metaspace = step("Metaspace", replacement="▁", prepend_scheme="first", split=True)
    byte_level = step("ByteLevel", add_prefix_space=True, use_regex=True)
    normalizers = [*map(step, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]), replace]
    normalizers += [step("Strip", strip_left=True, strip_right=False), step("Prepend", prepend="▁")]
    normalizers += [step("BertNormalizer", lowercase=True), step("Precompiled", precompiled_charsmap=character_map())]
    splits = [*map(step, ["BertPreTokenizer", "Whitespace", "WhitespaceSplit"]), metaspace, byte_level]
    splits += [step("Digits", individual_digits=True), step("CharDelimiterSplit", delimiter="a")]
    splits += [step("Punctuation", behavior=name) for name in ("Removed", "MergedWithPrevious", "Contiguous")]
    splits += [
        step("Split", pattern={"Regex": r"(?i:'ll)|\p{L}+|\s+(?!\S)|\d{1,3}|x*"}, behavior="Isolated", invert=True)
    ]
    splits += [step("Split", pattern={"String": " "}, behavior="MergedWithNext")]
    decoders = [*map(step, ["ByteFallback", "Fuse"]), byte_level, metaspace, replace, step("BPEDecoder", suffix="</w>")]
    decoders += [step("WordPiece", prefix="##", cleanup=True), step("Strip", content=" ", start=1, stop=2)]
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    frames = [step(name, cls=["<s>", 1], sep=["</s>", 2]) for name in ("BertProcessing", "RobertaProcessing")]
    frames += [step("TemplateProcessing", single=single, pair=pair, special_tokens={"<s>": {"ids": [1]}})]
    frames += [step("Sequence", processors=[byte_level, frames[-1]]), None]
    added = [
        {"id": 1, "content": "<s>", "special": True, "normalized": False},
        {"id": 16, "content": "<mask>", "special": True, "lstrip": True, "rstrip": True},
        {"id": 17, "content": "the", "single_word": True, "normalized": True},
    ]
    config = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "additional_special_tokens": ["ba"]}
    config |= {"added_tokens_decoder": {"16": added[1]}, "add_bos_token": True, "do_lower_case": True}
    stages = map(itertools.cycle, (models, normalizers, splits, decoders, frames))
    for model, normalizer, split, decoder, frame in itertools.islice(zip(*stages, strict=False), 40):
        file = {"model": model, "added_tokens": added, "post_processor": frame, "padding": {"pad_token": "</s>"}}
        file["normalizer"] = step("Sequence", normalizers=[normalizer])
        file["pre_tokenizer"] = step("Sequence", pretokenizers=[split])
        file["decoder"] = step("Sequence", decoders=[decoder])
        yield {"tokenizer.json": json.dumps(file, ensure_ascii=False), "text": TEXT}
    more = ["<pad>", "<mask>", "<|startoftranscript|>", "<|notimestamps|>"]
    for family in "GPT2", "Qwen2", "Roberta", "Whisper":
        yield {
            "vocab.json": json.dumps(vocabulary),
            "merges.txt": "\n".join(["#version: 0.2", *merges]),
            "added_tokens.json": json.dumps({token: 20 + number for number, token in enumerate(more)}),
            "tokenizer_config.json": json.dumps(config | {"tokenizer_class": f"{family}Tokenizer"}),
            "special_tokens_map.json": json.dumps({"pad_token": "<pad>"}),
            "text": TEXT,
        }
    yield {
        "vocab.txt": "\r\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tokens]),
        "config.json": json.dumps({"model_type": "bert"}),
        "tokenizer_config.json": json.dumps({"chat_template": [{"name": "default", "template": CHATML}]}),
        "text": TEXT,
    }


def template(_):
    for text in [*SNIPPETS, *(text for text, _ in FAMILIES.values())]:
        yield {"chat.jinja": text}


def tensor(name, datatype, shape, data):
    given = {"parameters": {"binary_data_size": data}} if isinstance(data, int) else {"data": data}
    return {"name": name, "datatype": datatype, "shape": shape, **given}


def form(**fields):
    parts = [
        f'--cut\r\nContent-Disposition: form-data; name="{name}"; filename="a;\\"b"\r\n\r\n'.encode() + value + b"\r\n"
        for name, value in fields.items()
    ]
    return b"".join(parts) + b"--cut--\r\n"


def _items():
    Image.new("RGB", (3, 2), "red").save(file := io.BytesIO(), "PNG")
    photo, encoded = file.getvalue(), base64.encodebytes(file.getvalue()).decode()
    multipart, plain = 'multipart/form-data; boundary="cut"', "application/x-www-form-urlencoded"
    for target, kind, body in [
        ("colors/classify?top=2&scaling=fit", plain, photo),
        ("colors/classify", "text/plain", encoded),
        ("colors/classify", multipart, form(file=photo, top=b"1")),
        ("colors/classify", plain, "scaling=crop&image=" + encoded),
        ("colors/classify", "application/json", json.dumps({"image": "data:image/png;base64," + encoded, "top": 1})),
        ("boxes/detect?min_score=0.1&iou=0.5&max-detections=2&class_agnostic=true", "image/png", photo),
        ("text/embed", plain, "a b"),
        ("text/embed", plain, "data:text/plain;base64,YSBi"),
        ("verdict/classify", plain, "text=a+b%21&text_pair=b"),
        ("verdict/classify?labels=a,b%5C,a&multi_label=true", multipart, form(text=b"a\r\n")),
        ("verdict/classify", plain, json.dumps({"file": "YSBi", "labels": ["a", "b"], "hypothesis": "{} a"})),
    ]:
        yield {"head": f"POST /v1/models/{target}\ncontent-type: {kind}", "body": body}


def requests(_):
    """For the models of tests/fuzz/served.txt."""
    for path in "", "/health/live", "/models/sum", "/models/%73um/versions/count/config", "/models/colors/ready":
        yield {"head": f"GET /v2{path}"}
    for line in "POST /v2/repository/index", "HEAD /metrics", "GET /v1/models", "GET /v1/models/text":
        yield {"head": line}

    def infer(model, body, tensors=None):
        files = {"head": f"POST /v2/models/{model}/infer", "body.json": json.dumps(body)}
        return files | ({"tensors": tensors} if tensors else {})

    count = tensor("n", "INT64", [1], [7])
    outputs = [{"name": "y", "parameters": {"classification": 2}}, {"name": "m", "parameters": {"binary_data": True}}]
    for datatype, width in {"FP32": 4, "FP16": 2, "BF16": 2, "FP64": 8, "UINT8": 1, "INT16": 2, "UINT64": 8}.items():
        inputs = [tensor("x", datatype, [2, 2], [[1, 2.0], [3e0, 4]]), count, tensor("flag", "BOOL", [], [True])]
        yield infer("sum", {"id": "a\né😀", "inputs": inputs})
        body = {"inputs": [tensor("x", datatype, [1, 3], 3 * width), count], "outputs": outputs}
        yield infer("sum", body | {"parameters": {"binary_data_output": width == 2}}, bytes(range(3 * width)))
    for sequence in {"sequence_id": 5, "sequence_start": True}, {"sequence_id": "a", "sequence_end": True}:
        yield infer("sum/versions/count", {"inputs": [tensor("x", "FP16", [2], [1, -0.5])], "parameters": sequence})
    yield infer("colors", {"inputs": [tensor("x", "BYTES", [1], ["YWJj"])], "parameters": {"resize": True}})
    yield infer("colors", {"inputs": [tensor("x", "BYTES", [1], 7)]}, b"\3\0\0\0abc")
    body = json.dumps({"inputs": [tensor("x", "FP32", [1, 1], [float("nan")]), count]}).encode()
    for encoding, packed in ("gzip", gzip.compress(body, mtime=0)), ("deflate", zlib.compress(body)):
        yield {"head": f"POST /v2/models/sum/infer\ncontent-encoding: {encoding}", "body": packed}

    for body in {"input": "a b", "encoding_format": "base64"}, {"input": ["b", "a c"], "dimensions": 1}:
        yield {"head": "POST /v1/embeddings", "body.json": json.dumps({"model": "text"} | body)}
    yield from _items()
    with wave.open(audio := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(range(200)))
    head = 'POST /v1/audio/transcriptions\ncontent-type: multipart/form-data; boundary="cut"'
    choices = [{"response_format": name} for name in (b"json", b"text", b"srt", b"vtt")]
    choices += [{"response_format": b"verbose_json", "timestamp_granularities[]": b"word", "language": b"de"}]
    for fields in [*choices, {"stream": b"true", "prompt": b"a a", "temperature": b"0.5"}]:
        yield {"head": head, "body": form(model=b"speech", **fields, file=audio.getvalue())}
