"""`milrun generate` and `milrun.TextGenerator`."""

import json
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import milrun
from support import DOUBLE, MILRUN, run, write_program
from toy_language_model import BOS, EOS, IM_END, IM_START, VOCABULARY, continuation, write_model

GREETING = "né 😀 END."
CHAT = [IM_START, *b"user\nHi", IM_END, *b"\n", IM_START, *b"assistant\n"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    scripts = [
        ([BOS, *b"!"], [*GREETING.encode(), EOS]),
        ([BOS, *b"#"], [ord("a"), 0xE2, 0x82, EOS]),
        (CHAT, [*b"Hello", IM_END]),
    ]
    return write_model(tmp_path_factory.mktemp("language"), scripts=scripts)


@pytest.fixture(scope="module")
def generator(model):
    return milrun.TextGenerator(model)


@pytest.mark.parametrize("prompt", ["x", "abc", "longer than a call"])
@pytest.mark.parametrize("mask", ["causalMask", "attention_mask"])
def test_each_token_follows_from_all_before_it(tmp_path, prompt, mask):
    result = milrun.TextGenerator(write_model(tmp_path, mask=mask)).generate(prompt, max_tokens=9)
    assert (result.text, result.finish_reason) == (continuation(prompt, 9), "length")
    assert result.prompt_tokens == [BOS, *prompt.encode()]


def test_a_sliding_mask_shows_its_window(tmp_path):
    write_model(tmp_path, mask="fullAttentionMask", slides=True)
    with pytest.raises(milrun.ModelError, match="sliding_window"):
        milrun.TextGenerator(tmp_path)
    (tmp_path / "config.json").write_text('{"sliding_window": 3}')
    assert milrun.TextGenerator(tmp_path).generate("abcdef", max_tokens=9).text == continuation("abcdef", 9, window=3)


def test_the_stream_has_whole_characters(generator):
    stream = generator.generate("!", stream=True)
    assert (stream.tokens, stream.finish_reason) == ([], None)
    assert list(stream) == list(GREETING)
    assert (stream.text, stream.tokens, stream.finish_reason) == (GREETING, [*GREETING.encode(), EOS], "stop")
    assert generator.generate("#").text == "a\ufffd"


@pytest.mark.parametrize(("stop", "text"), [(["ND", "😀 E"], "né "), ([" END", "D"], "né 😀"), ("END.!", GREETING)])
def test_no_part_of_a_stop_text_is_streamed(generator, stop, text):
    stream = generator.generate("!", stop=stop, stream=True)
    assert ("".join(stream), stream.finish_reason) == (text, "stop")


def test_brackets_are_plain_text(model):
    output = run(MILRUN, "generate", model, "[a,b]", "--max-tokens", 9, "--stop", f"[{continuation('[a,b]', 1)}]")
    assert output == continuation("[a,b]", 9) + "\n"


def test_end_tokens_come_from_the_configuration_too(tmp_path):
    expected = continuation("x", 4)
    (write_model(tmp_path) / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, ord(expected[3])]}))
    assert milrun.TextGenerator(tmp_path).generate("x").text == expected.split(expected[3])[0]


def test_chat(model, generator):
    result = generator.generate([{"role": "user", "content": "Hi"}])
    assert (result.prompt_tokens, result.text, result.finish_reason) == (CHAT, "Hello", "stop")
    assert run(MILRUN, "generate", model, "--chat", input="Hi\r\n") == "Hello\n"
    with_system = json.loads(run(MILRUN, "generate", model, "Hi", "--system", "Be", "--json", "--max-tokens", 1))
    assert with_system["prompt_tokens"] == len(CHAT) + len("<system\nBe>\n")


def test_the_end_of_the_context(model, generator):
    assert generator.context == 64
    output = run(MILRUN, "generate", model, "x" * 60)
    assert output.startswith(continuation("x" * 60, 4) + "\n")
    assert "context of 64 tokens is full" in output
    assert generator.generate("x" * 63).finish_reason == "context"
    assert "the prompt has 65 tokens, but the model's context holds 64" in run(
        MILRUN, "generate", model, "x" * 64, status=1
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1]),
        ({"temperature": 1}, [8, 4, 2, 1]),
        ({"temperature": 0.5}, [64, 16, 4, 1]),
        ({"top_k": 3}, [4, 2, 1]),
        ({"top_p": 0.7}, [2, 1]),
        ({"top_k": 2, "top_p": 0.6}, [1]),
        ({"temperature": 1e-300}, [1]),
    ],
)
def test_draws_have_the_right_frequencies(tmp_path, options, weights):
    bias = [-60.0] * VOCABULARY
    bias[ord("a") : ord("e")] = [math.log(weight) for weight in (8, 4, 2, 1)]
    draws = 2000
    generator = milrun.TextGenerator(write_model(tmp_path, bias=bias, context=draws + 8), threads=1)
    counts = Counter(generator.generate("x", max_tokens=draws, **options).text)
    assert sorted(counts) == list("abcd"[: len(weights)])
    for letter, weight in zip("abcd", weights, strict=False):
        share = weight / sum(weights)
        assert abs(counts[letter] - draws * share) <= 4 * math.sqrt(draws * share * (1 - share))


def test_a_seed_fixes_the_text_on_any_thread(model, generator):
    def draw(seed):
        return generator.generate("x", max_tokens=12, temperature=0.4, seed=seed).text

    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(draw, [*range(8)] * 2))
    assert texts[:8] == texts[8:]
    assert len(set(texts)) > 4
    command = [MILRUN, "generate", model, "x", "--max-tokens", 12, "--temperature", 0.4, "--seed", 5, "--json"]
    assert json.loads(run(*command))["text"] == texts[5]


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"temperature": math.nan}, {"top_k": 0}, {"top_p": 1.5}, {"max_tokens": 0}, {"stop": ""}],
)
def test_options_out_of_range(model, generator, options):
    with pytest.raises(milrun.InputError):
        generator.generate("x", **options)
    [(name, value)] = options.items()
    run(MILRUN, "generate", model, "x", f"--{name.replace('_', '-')}", value, status=2)


def test_bad_prompts(model, generator):
    assert "byte 2 of the text (0xff) is not valid UTF-8" in run(MILRUN, "generate", model, "a\udcff", status=1)
    assert "standard input is empty" in run(MILRUN, "generate", model, input="", status=1)
    with pytest.raises(milrun.InputError, match="lone surrogate"):
        generator.generate("a\udcff")
    with pytest.raises(milrun.InputError, match="message 2 has the role 'user', not 'assistant'"):
        generator.generate([{"role": "user", "content": "a"}] * 2)
    with pytest.raises(TypeError, match="a chat is a list of messages"):
        generator.generate(["a"])


def test_bad_models(tmp_path):
    assert "it has no state" in run(MILRUN, "generate", write_program(tmp_path, DOUBLE), "x", status=1)
    write_model(tmp_path, bias=[0, math.nan] + [0] * (VOCABULARY - 2))
    assert "scores token 1 as nan" in run(MILRUN, "generate", tmp_path, "x", status=1)
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nx\n")
    output = run(MILRUN, "generate", tmp_path, "x", "--tokenizer", tmp_path / "vocab.txt", status=1)
    assert "the model scores 260 tokens" in output
