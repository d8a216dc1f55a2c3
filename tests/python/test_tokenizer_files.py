"""Tokenizer files that are damaged, hostile or beyond what milrun supports."""

import base64
import contextlib
import json
import random

import pytest

import milrun
from test_tokenizers import KINDS

BPE = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}


def split(regex):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}}


def precompiled(table):
    return {"normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": None}, "it is no tokenizer"),
        ({"model": BPE | {"type": "Other"}}, "the model 'Other' is not supported"),
        ({"model": BPE | {"dropout": 0.1}}, "dropout of 0.1"),
        ({"model": BPE | {"merges": ["a c"]}}, "merge 1 needs 'c'"),
        ({"model": BPE | {"merges": ["ab"]}}, "not two tokens"),
        ({"model": BPE | {"vocab": {"a": 2**40}}}, "'a' has the id 1099511627776"),
        ({"model": BPE | {"vocab": {"a": "0"}}}, "'a' holds a string where a number is expected"),
        ({"model": BPE | {"unk_token": "?"}}, "needs the token '?'"),
        ({"model": {"type": "Unigram", "vocab": [["a", -1]], "unk_id": 1}}, "unk_id, 1, is not in the vocabulary"),
        ({"model": {"type": "Unigram", "vocab": [["a", -1]]}}, "no token for '!'"),
        ({"normalizer": {"type": "Other"}}, "the normalizer 'Other' is not supported"),
        ({"normalizer": {"type": "Sequence", "normalizers": [DOUBLING] * 60}}, "its steps make"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 101}}, "over 100 steps"),
        (precompiled(b"\xff" * 12), "precompiled_charsmap is damaged"),
        (precompiled(b"\4\0\0\0\0\xff\xff\xffa\0"), "precompiled_charsmap is damaged"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "the pre-tokenizer 'UnicodeScripts' is not supported"),
        (split("("), "missing closing parenthesis"),
        (split("[a-z&&[^b]]"), "intersections"),
        (split("(a|aa)+(a|aa)+$"), "match limit exceeded"),
        ({"post_processor": {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "B"}}]}}, "names a second"),
        ({"decoder": {"type": "CTC"}}, "the decoder 'CTC' is not supported"),
    ],
)
def test_bad_tokenizer(change, message, tmp_path):
    (path := tmp_path / "tokenizer.json").write_text(json.dumps({"model": BPE} | change))
    with pytest.raises(milrun.ModelError) as error:
        milrun.Tokenizer(path).encode("a" * 60 + "!")
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)


def test_a_regular_expression_has_a_limit_on_memory(tmp_path):
    (path := tmp_path / "tokenizer.json").write_text(json.dumps({"model": BPE} | split(f"(?:(a)|{'(b)|' * 2000}c)*$")))
    with pytest.raises(milrun.ModelError, match="heap limit exceeded"):
        milrun.Tokenizer(path).encode("a" * 20_000)


LONG = "a" * 4094


@pytest.mark.parametrize(
    "parts",
    [
        {"model": {"type": "Unigram", "vocab": [["a", -1], [LONG, -2], ["é", -1]]}},
        {
            "model": {
                "type": "WordPiece",
                "vocab": {"##a": 0, LONG: 1, "##é": 2},
                "max_input_chars_per_word": 5000,
            }
        },
        {
            "model": {"type": "BPE", "vocab": {"a": 0, LONG: 1, "é": 2}, "merges": []},
            "added_tokens": [{"id": 1, "content": LONG}, {"id": 3, "content": LONG + "ab"}],
        },
    ],
)
def test_the_longest_tokens(parts, tmp_path):
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(parts))
    assert list(milrun.Tokenizer(path).encode(LONG + "éa")) == [1, 2, 0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"other": ""}, "has no tokenizer.json, no vocab.json with merges.txt"),
        ({"tokenizer.json": ""}, "tokenizer.json: it is not valid JSON"),
        ({"tokenizer.json": "[" * 300_000 + "]" * 300_000}, "it is no tokenizer"),
        ({"tokenizer.json": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        (
            {"vocab.json": '{"a": 0}', "merges.txt": "a a", "config.json": '{"model_type": "gpt2"}'},
            "merges.txt: merge 1 needs 'aa'",
        ),
        ({"vocab.txt": "a", "tokenizer_config.json": '{"tokenizer_class": "OtherTokenizer"}'}, "'other' tokenizer"),
        ({"vocab.txt": "a"}, "lacks the usual (cls|sep)_token"),
    ],
    ids=range(7),
)
def test_bad_folder(files, message, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(milrun.Error, match=message):
        milrun.Tokenizer(tmp_path)


def test_a_configuration_that_nests_deeply(tmp_path):
    nested = '{"type": "Sequence", "normalizers": [' * 50_000 + '{"type": "Lowercase"}' + "]}" * 50_000
    (path := tmp_path / "tokenizer.json").write_text(f'{{"model": {json.dumps(BPE)}, "normalizer": {nested}}}')
    assert milrun.Tokenizer(path).encode("ABA") == [2, 0]


@pytest.mark.parametrize("kind", KINDS)
def test_any_changed_value_gives_an_error_or_a_tokenizer(kind, tmp_path):
    rng, file, worked = random.Random(0), json.loads(KINDS[kind]().to_str()), 0
    for _ in range(60):
        parent, key = file, rng.choice(list(file))
        while isinstance(inner := parent[key], (dict, list)) and inner and rng.random() < 0.85:
            parent, key = inner, rng.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        kept, parent[key] = parent[key], rng.choice([None, -1, 2**31, 1e300, "", "x", True, [], {}, [[]]])
        (tmp_path / "tokenizer.json").write_text(json.dumps(file))
        parent[key] = kept
        with contextlib.suppress(milrun.ModelError):
            tokenizer = milrun.Tokenizer(tmp_path)
            tokenizer.decode(tokenizer.encode("The tide <s> 好", " é👍"))
            worked += 1
    assert 0 < worked < 60
