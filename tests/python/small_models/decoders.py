"""A decoder that takes its whole prefix on each call, and one that keeps a KV cache."""

import math

import numpy as np

from .layers import MASKED, attend, embed, linear, lut8, rms_norm, rope_frequencies, scaled_scores, split_heads
from .program import Call, Function, SmallModel, Value


def byt5() -> SmallModel:
    """Typed fp32, with flexible lengths. It makes its masks and T5's position bias from shapes, at run time."""
    f, width, heads, vocabulary = Function(float_type="fp32"), 256, 2, 384
    lowest = float(np.finfo(np.float32).min)
    ids = f.input("decoder_input_ids", "int32", (1, 1), (1, 48))
    source_mask = f.input("encoder_attention_mask", "int32", (1, 1), (1, 64))
    source = f.input("encoder_hidden_states", "fp32", (1, 1, width), (1, 64, width))

    rows, source_rows = (x.apply("shape").apply("gather", indices=1, axis=0) for x in (ids, source))
    positions = f.op("range_1d", start=0, end=rows, step=1)
    distances = positions.expand(1) - positions.expand(0)
    is_future = positions.expand(1).apply("less", y=positions.expand(0).apply("tile", reps=f.concat(0, rows, 1)))
    # Distances from 8 on share buckets on a logarithmic scale. No whole distance is on the border of one.
    backwards = distances.apply("maximum", y=0)
    scale = (backwards.cast("fp32") * (1 / 7.7)).apply("log", epsilon=1e-30) * (8 / math.log(5))
    far = (scale.cast("int32") + 8).apply("minimum", y=15)
    buckets = f.op("select", cond=backwards.apply("less", y=8), a=backwards, b=far)
    bias = f.op("gather", x=f.random.normal(size=(16, heads)), indices=buckets, axis=0).transpose(2, 0, 1).expand(0)
    self_bias = bias + is_future.cast("fp32").expand(0, 1) * lowest
    no_bias = f.op("fill", shape=f.concat(0, 1, heads, rows, source_rows), value=0.0)
    cross_bias = no_bias + (1.0 - source_mask.expand(1, 2).cast("fp32")) * lowest

    def attention(x: Value, memory: Value, bias: Value) -> Value:
        queries, keys, values = (split_heads(linear(y, 64, has_bias=False), heads) for y in (x, memory, memory))
        return linear(attend(queries @ keys.transpose(0, 1, 3, 2) + bias, values), width, has_bias=False)

    x = embed(ids, vocabulary, width)
    for _ in range(2):
        normed = rms_norm(x)
        x = x + attention(normed, normed, self_bias)
        x = x + attention(rms_norm(x), source, cross_bias)
        normed = rms_norm(x)
        gate = linear(normed, width, has_bias=False).apply("gelu", mode="TANH_APPROXIMATION")
        x = x + linear(gate * linear(normed, width, has_bias=False), width, has_bias=False)
    f.output("logits", linear(rms_norm(x), vocabulary, has_bias=False))

    def call(tokens: int, source_tokens: int, source_length: int) -> Call:
        inputs = {
            "decoder_input_ids": f.random.integers(vocabulary, size=(1, tokens), dtype=np.int32),
            "encoder_attention_mask": np.int32(np.arange(source_length)[None] < source_tokens),
            "encoder_hidden_states": np.float32(f.random.normal(size=(1, source_length, width))),
        }
        return Call(f, inputs)

    return SmallModel("ios17", [call(9, 13, 20), call(1, 5, 5), call(48, 64, 64)])


def qwen() -> SmallModel:
    """8-bit tables and grouped-query attention. A call writes 128 rows to its caches, by one-hot matmuls."""
    f, rows, slots, width, heads, kv_heads, size = Function(), 128, 1024, 1024, 4, 2, 64
    mask = f.input("attention_mask", "fp32", (1, 1, rows, slots)).cast("fp16")
    x = f.input("input_embeds", "fp32", (1, rows, width)).cast("fp16")
    positions = f.input("positions", "int32", (rows,))
    chosen = f.op("one_hot", indices=positions, one_hot_vector_size=slots).cast("fp16")
    is_kept = 1.0 - chosen.apply("reduce_sum", axes=[0], keep_dims=False).reshape(1, 1, slots, 1)
    angles = positions.cast("fp16").expand(-1) * rope_frequencies(size, 1e6)
    cos, sin = (angles.apply(kind).reshape(1, 1, rows, -1) for kind in ("cos", "sin"))

    def project(x: Value, width: int) -> Value:
        return linear(x, width, lut8, has_bias=False)

    def rope(x: Value) -> Value:
        first, second = x[:, :, :, : size // 2], x[:, :, :, size // 2 :]
        return f.concat(-1, first * cos - second * sin, second * cos + first * sin)

    def cached(name: str, new: Value) -> Value:
        """Writes the new rows to a cache, and returns all of it with a copy for each query head."""
        cache = f.state(name, (1, kv_heads, slots, size))
        spread = chosen.apply(
            "matmul", y=new.transpose(2, 0, 1, 3).reshape(rows, -1), transpose_x=True, transpose_y=False
        )
        f.write(cache, f.read(cache) * is_kept)
        f.write(cache, f.read(cache) + spread.reshape(slots, 1, kv_heads, size).transpose(1, 2, 0, 3))
        return (
            f.read(cache).expand(2).apply("tile", reps=[1, 1, heads // kv_heads, 1, 1]).reshape(1, heads, slots, size)
        )

    for layer in range(2):
        normed = rms_norm(x)
        queries, keys, values = (split_heads(project(normed, n * size), n) for n in (heads, kv_heads, kv_heads))
        keys, values = cached(f"k_cache_{layer}", rope(rms_norm(keys))), cached(f"v_cache_{layer}", values)
        x = x + project(attend(scaled_scores(rope(rms_norm(queries)), keys) + mask, values), width)
        normed = rms_norm(x)
        x = x + project(project(normed, 256).apply("silu") * project(normed, 256), width)
    f.output("hidden_state", x.cast("fp32"))

    def call(start: int, count: int) -> Call:
        """The tokens are the last rows. The padding before them goes to spare slots at the end of the caches."""
        spare = slots - rows + 1
        places = np.int32(np.r_[spare + np.arange(rows - count), start + np.arange(count)])
        is_open = (np.arange(slots) <= places[:, None]) & (places[:, None] < spare)
        inputs = {
            "attention_mask": np.float32(np.where(is_open, 0, MASKED)[None, None]),
            "input_embeds": np.float32(f.random.normal(size=(1, rows, width))),
            "positions": places,
        }
        return Call(f, inputs, read=np.s_[:, -count:])

    return SmallModel("ios18", [call(0, 128), call(128, 30), call(158, 1), call(159, 1)])
