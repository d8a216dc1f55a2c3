"""The settings beside a tokenizer.json or a bare vocabulary. test_tokenizer_classes.py compares with transformers."""

import json

import pytest

import milrun
from text_models import write_files

WORDS = {"<s>": 0, "</s>": 1, "<unk>": 2, "Hello": 3, "hello": 4, "world": 5}
PLAIN = {"model": {"type": "WordLevel", "vocab": WORDS, "unk_token": "<unk>"}, "pre_tokenizer": {"type": "Whitespace"}}
CASED = PLAIN | {"normalizer": {"type": "BertNormalizer", "lowercase": False}}
BYTES = {
    "vocab.json": {"<|endoftext|>": 0, "a": 1, "b": 2, "ab": 3, "Ġ": 4, "<s>": 5, "</s>": 6},
    "merges.txt": "a b\n",
}
CLIP = {
    "vocab.json": {"a": 0, "b": 1, "a</w>": 2, "b</w>": 3, "ab</w>": 4, "<|startoftext|>": 5, "<|endoftext|>": 6},
    "merges.txt": "#version: 0.2\na b</w>\n",
}
LINES = "[UNK]\n[CLS]\n[SEP]\n<s>\n</s>\n"


def open_with(folder, files, **options):
    return milrun.Tokenizer(write_files(folder, files), **options)


@pytest.mark.parametrize(
    ("config", "ids"),
    [
        ({"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True}, [0, 4, 5]),
        ({"tokenizer_class": "LlamaTokenizer", "add_bos_token": False, "add_eos_token": True}, [4, 5, 1]),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "add_bos_token": True, "bos_token": "<s>"}, [4, 5]),
        ({"tokenizer_class": "T5Tokenizer", "add_prefix_space": False}, [4, 5]),
        ({"added_tokens_decoder": {"6": {"content": "o w"}}}, [2, 6, 2]),
        ({"image_token": "o w", "extra_special_tokens": {"other_token": "ld"}}, [2, 6, 2, 7]),
    ],
)
def test_settings_beside_a_tokenizer_json(tmp_path, config, ids):
    assert open_with(tmp_path, {"tokenizer.json": PLAIN, "tokenizer_config.json": config}).encode("hello world") == ids


def test_the_defaults_of_a_class_need_a_tokenizer_config(tmp_path):
    assert open_with(tmp_path, {"tokenizer.json": CASED, "config.json": {"model_type": "bert"}}).encode("Hello") == [3]
    assert open_with(tmp_path, {"tokenizer_config.json": {}}).encode("Hello") == [4]


def test_a_bare_vocabulary_needs_its_class(tmp_path):
    with pytest.raises(milrun.ModelError, match=r"vocab\.json: no file says by which rules.*tokenizer_class="):
        open_with(tmp_path, BYTES)
    assert milrun.Tokenizer(tmp_path, tokenizer_class="gpt2").encode("ab a") == [3, 4, 1]
    assert milrun.Tokenizer(tmp_path, tokenizer_class="RobertaTokenizerFast").encode("ab") == [5, 3, 6]
    with pytest.raises(milrun.InputError, match="the tokenizer class 'robert' is unknown"):
        milrun.Tokenizer(tmp_path, tokenizer_class="robert")


def test_clip_is_known_by_its_vocabulary(tmp_path):
    tokenizer = open_with(tmp_path, CLIP)
    assert tokenizer.encode(" AB\n ba ") == [5, 4, 1, 2, 6]
    assert tokenizer.decode([5, 4, 1, 2, 6]) == "ab ba"


@pytest.mark.parametrize("lines", [LINES + "café\n", LINES + "A\n東京\n", "<s>\n" + LINES])
def test_a_vocab_txt_that_berts_usual_rules_did_not_make(tmp_path, lines):
    with pytest.raises(milrun.ModelError, match=r"no file says by which rules.*bert or mpnet"):
        open_with(tmp_path, {"vocab.txt": lines})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"padding_side": "up"}, "'padding_side' is 'up'"),
        ({"tokenizer_class": 3}, "tokenizer_config.json: 'tokenizer_class' holds a number"),
        (
            {"tokenizer_class": "BertTokenizer", "do_lower_case": "yes"},
            "tokenizer_config.json: 'do_lower_case' holds a",
        ),
        ({"tokenizer_class": "GemmaTokenizer", "add_bos_token": True}, "lacks the usual bos_token"),
        (json.dumps({}).encode("utf-16"), "tokenizer_config.json: it is in UTF-16; save it as UTF-8"),
    ],
)
def test_bad_settings(tmp_path, config, message):
    with pytest.raises(milrun.ModelError, match=message):
        open_with(tmp_path, {"tokenizer.json": CASED, "tokenizer_config.json": config})


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        ({"tokenizer.json": PLAIN, "tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer"}}, [0, 2, 2]),
        (BYTES | {"config.json": {"model_type": "gpt2"}, "added_tokens.json": {" a": 7}}, [3, 7]),
        ({"vocab.txt": LINES + "ab\na\n", "special_tokens_map.json": {"cls_token": "<s>"}}, [3, 5, 6, 2]),
    ],
)
@pytest.mark.parametrize("windows", [False, True])
def test_files_saved_on_windows(tmp_path, files, ids, windows):
    assert milrun.Tokenizer(write_files(tmp_path, files, windows)).encode("ab a") == ids
