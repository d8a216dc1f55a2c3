"""A stateful language model whose favourite next token is a function of the sum of the ids that the mask shows.

So a token that is lost, repeated, written to the wrong slot or wrongly masked changes all that follows.
"""

import json

from support import write_program

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
BOS, EOS, IM_START, IM_END = range(256, 260)
VOCABULARY = 260
PERIOD = 4999
CHATML = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

PROGRAM = """
func main<ios18>(tensor<int32, [1, ?]> inputIds, tensor<fp16, [1, 1, ?, ?]> MASK, EXTRA
                 state<tensor<fp16, [SLOTS]>> cache)
    [FlexibleShapeInformation = tuple<tuple<string, dict<string, tensor<int32, [?]>>>,
                                      tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>>((
        ("DefaultShapes", {{"inputIds", [1, 1]}, {"MASK", [1, 1, 1, 1]} MORE_SHAPES}),
        ("RangeDims", {{"inputIds", [[1, 1], [1, 4]]}, {"MASK", [[1, 1], [1, 1], [1, 4], [1, SLOTS]]} MORE_RANGES})))] {
    tensor<int32, [4]> sizes = shape(x = MASK);
    tensor<int32, [1]> rows = gather(x = sizes, indices = tensor<int32, [1]>([2]));
    tensor<int32, [1]> end = gather(x = sizes, indices = tensor<int32, [1]>([3]));
    tensor<int32, [1]> begin = sub(x = end, y = rows);
    tensor<int32, [?]> ids = reshape(x = inputIds, shape = tensor<int32, [1]>([-1]));
    tensor<fp16, [?]> fresh = cast(x = ids, dtype = string("fp16"));
    tensor<fp16, [SLOTS]> old = read_state(input = cache);
    tensor<fp16, [SLOTS]> updated = slice_update(x = old, update = fresh, begin = begin, end = end);
    write_state(data = updated, input = cache);
    tensor<fp16, [?]> seen = slice_by_index(x = updated, begin = tensor<int32, [1]>([0]), end = end);
    tensor<fp16, [1, 1, ?, ?]> shown = exp(x = SHOWN_BY);
    tensor<fp16, [1, 1, ?, ?]> terms = mul(x = shown, y = seen);
    tensor<int32, [1, 1, ?, ?]> whole = cast(x = terms, dtype = string("int32"));
    tensor<int32, [1, ?]> sums = reduce_sum(x = whole, axes = tensor<int32, [2]>([1, 3]), keep_dims = bool(false));
    tensor<int32, [1, ?]> keys = mod(x = sums, y = int32(PERIOD));
    tensor<int32, [1, ?]> favourite = gather(x = tensor<int32, [PERIOD]>(TABLE), indices = keys);
    tensor<fp32, [1, ?, VOCABULARY]> bonus = one_hot(indices = favourite, one_hot_vector_size = int32(VOCABULARY),
                                                     on_value = fp32(BONUS), off_value = fp32(0));
    tensor<fp32, [1, ?, VOCABULARY]> logits = add(x = bonus, y = tensor<fp32, [VOCABULARY]>(BIAS));
} -> (logits);
"""


def letter_after(ids):
    return ord("a") + sum(ids) % PERIOD % 26


def continuation(prompt, count, window=None):
    """What the model writes where it has no script."""
    ids = [BOS, *prompt.encode()]
    for _ in range(count):
        ids.append(letter_after(ids[-window:] if window else ids))
    return bytes(ids[-count:]).decode()


def write_tokenizer(folder, template=CHATML):
    """One token for each byte."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(byte): byte for byte in visible} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}
    start = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    frame = {"single": start, "pair": [*start, {"Sequence": {"id": "B", "type_id": 0}}]}
    tokenizer = {
        "added_tokens": [{"id": 256 + i, "content": text} | flags for i, text in enumerate(SPECIAL)],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "post_processor": frame
        | {"type": "TemplateProcessing", "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}}},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_model(folder, *, scripts=(), context=64, bias=None, mask="causalMask", slides=False):
    """A script is the ids of a prompt and of its answer. With `bias`, the logits are those whatever came before."""
    table = [letter_after([key]) for key in range(PERIOD)]
    for prompt, answer in scripts:
        for i, token in enumerate(answer):
            table[sum([*prompt, *answer[:i]]) % PERIOD] = token
    sliding = "slidingAttentionMask"
    words = {
        "EXTRA": f"tensor<fp16, [1, 1, ?, ?]> {sliding}," * slides,
        "MORE_SHAPES": f', {{"{sliding}", [1, 1, 1, 1]}}' * slides,
        "MORE_RANGES": f', {{"{sliding}", [[1, 1], [1, 1], [1, 4], [1, SLOTS]]}}' * slides,
        "SHOWN_BY": sliding if slides else mask,
        "MASK": mask,
        "SLOTS": context,
        "PERIOD": PERIOD,
        "VOCABULARY": VOCABULARY,
        "TABLE": table,
        "BONUS": 0 if bias else 3,
        "BIAS": bias or [0] * VOCABULARY,
    }
    program = PROGRAM
    for word, value in words.items():
        program = program.replace(word, str(value))
    folder.mkdir(exist_ok=True)
    write_program(folder, program)
    write_tokenizer(folder)
    return folder
