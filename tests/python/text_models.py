"""Tiny text models whose results NumPy can give exactly."""

import json

import numpy as np

from support import write_program

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "A",
    "good",
    "bad",
    "film",
    "café",
    "cat",
    "This",
    "example",
    "is",
    ".",
    ",",
]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 3)).round(2)


def write_files(folder, files, windows=False):
    """Each is bytes, a text, or a value for JSON. With `windows`, they have a byte order mark and CRLF."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
            continue
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        path.write_text(text, "utf-8-sig" if windows else "utf-8", newline="\r\n" if windows else "\n")
    return folder


def constant(name, value, dtype="int32"):
    kind = f"tensor<{dtype}, {list(np.shape(value))}>"
    return f"{kind} {name} = const()[val = {kind}({json.dumps(np.asarray(value).tolist())})];"


def _encoder_function(name, length, output):
    """Each token's row is its table entry plus its type. The logits are their sum, times 8 over the padded length."""
    row, rows = f"tensor<int32, [1, {length}]>", f"tensor<fp32, [1, {length}, 3]>"
    return f"""
    func {name}<ios18>({row} input_ids, {row} attention_mask, {row} token_type_ids) {{
        {constant("table", TABLE, "fp32")} {constant("last", [-1])} {constant("tokens", [1])}
        {constant("scale", 8 / length, "fp32")}
        {rows} words = gather(x = table, indices = input_ids);
        tensor<fp32, [1, {length}]> types = cast(x = token_type_ids, dtype = string("fp32"));
        tensor<fp32, [1, {length}, 1]> type_column = expand_dims(x = types, axes = last);
        {rows} last_hidden_state = add(x = words, y = type_column);
        tensor<fp32, [1, {length}]> mask = cast(x = attention_mask, dtype = string("fp32"));
        tensor<fp32, [1, {length}, 1]> mask_column = expand_dims(x = mask, axes = last);
        {rows} kept = mul(x = last_hidden_state, y = mask_column);
        tensor<fp32, [1, 3]> embedding = reduce_sum(x = kept, axes = tokens);
        tensor<fp32, [1, 3]> logits = mul(x = embedding, y = scale);
        tensor<fp32, [1, 3]> result = softmax(x = logits);
    }} -> ({output});
    """


def write_encoder(folder, output="logits", **config):
    """Functions for 16, 8 and 12 tokens, with a vocabulary and a configuration beside them."""
    (model := folder / "text.mlmodelc").mkdir(parents=True)
    write_program(model, "".join(_encoder_function(f"len{length}", length, output) for length in (16, 8, 12)))
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return model


def hidden_states(first, second=None):
    """The texts are words with spaces between."""
    parts = [["[CLS]", *first.split(), "[SEP]"], [*second.split(), "[SEP]"] if second else []]
    return np.array([TABLE[WORDS.index(word)] + kind for kind, words in enumerate(parts) for word in words])


def logits(first, second=None, length=None):
    rows = hidden_states(first, second)
    return rows.sum(0) * 8 / (length or min(size for size in (8, 12, 16) if size >= len(rows)))


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


def _one_hot(ids, width):
    return f"one_hot(indices = {ids}, one_hot_vector_size = int32({width}), on_value = fp32(1), off_value = fp32(0))"


def write_byte_encoder(folder, length, width):
    """Its states are the ids, one-hot. Without a length, it takes any."""
    size = length or "?"
    (model := folder / "MultilingualG2PEncoder.mlmodelc").mkdir(parents=True)
    write_program(
        model,
        f"""
        func main<ios18>(tensor<int32, [1, {size}]> input_ids, tensor<int32, [1, {size}]> attention_mask) {{
            tensor<fp32, [1, {size}, {width}]> last_hidden_state = {_one_hot("input_ids", width)};
        }} -> (last_hidden_state);
        """,
    )


def write_cipher(folder):
    """An encoder and a decoder of 24 bytes, which give what `cipher` gives."""
    write_byte_encoder(folder, 24, 384)
    row, rows = "tensor<int32, [1, 24]>", "tensor<fp32, [1, 24, 384]>"
    (model := folder / "MultilingualG2PDecoder.mlmodelc").mkdir()
    write_program(
        model,
        f"""
        func main<ios18>({row} decoder_input_ids, {row} encoder_attention_mask, {rows} encoder_hidden_states) {{
            {row} source = reduce_argmax(x = encoder_hidden_states, axis = int32(-1));
            {row} sum = add(x = source, y = decoder_input_ids);
            {row} letter = mod(x = sum, y = int32(26));
            {row} less_one = add(x = letter, y = int32(99));
            {row} kept = mul(x = less_one, y = encoder_attention_mask);
            {row} next = add(x = kept, y = int32(1));
            {rows} logits = {_one_hot("next", 384)};
        }} -> (logits);
        """,
    )
    return folder


def cipher(prompt):
    """One letter for each byte, from that byte's id and the id before."""
    ids = [0]
    for byte in prompt.encode():
        ids.append(100 + (byte + 3 + ids[-1]) % 26)
    return bytes(id - 3 for id in ids[1:]).decode()
