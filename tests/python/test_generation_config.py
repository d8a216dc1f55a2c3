"""generation_config.json applies as in transformers, unless the caller says otherwise."""

import json

import pytest

import milrun
from support import MILRUN, run
from text_models import cipher, write_cipher, write_files
from toy_language_model import BOS, CHATML, EOS, VOCABULARY, write_model

A, B, C = b"abc"
# Whatever came before, the model prefers a to b to c, then the end, and then all else.
BIAS = [{A: 4, B: 3, C: 1.75, EOS: 1}.get(id, -60 - id / 8) for id in range(VOCABULARY)]
GREEDY = [
    ({}, "aaaaaa"),
    ({"temperature": 9, "top_k": 3, "typical_p": 0.5, "num_beams": 1, "max_length": 20}, "aaaaaa"),
    ({"repetition_penalty": 3.0}, "abcaaa"),
    ({"repetition_penalty": 5.0}, "abc"),
    ({"repetition_penalty": 5.0, "min_new_tokens": 5}, "abcaa"),
    ({"repetition_penalty": 5.0, "min_length": 6}, "abca"),
    ({"no_repeat_ngram_size": 2}, "aabaca"),
    ({"bad_words_ids": [[A, A], [B]]}, "acacac"),
    ({"suppress_tokens": [A], "begin_suppress_tokens": [B]}, "cbbbbb"),
    ({"forced_eos_token_id": EOS}, "aaaaa"),
]


def write(folder, config, name="generation_config.json", windows=False):
    return write_files(write_model(folder, bias=BIAS, context=300), {name: config}, windows)


def test_the_models_file_comes_before_the_tokenizers(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    model, other = write(tmp_path / "a", {"max_new_tokens": 2}), write(tmp_path / "b", {"max_new_tokens": 4})
    assert milrun.TextGenerator(model, tokenizer=other).generate("x").text == "aa"


@pytest.mark.parametrize(("config", "text"), GREEDY)
def test_rules(tmp_path, config, text):
    generator = milrun.TextGenerator(write(tmp_path, config))
    assert generator.generate("x", max_tokens=6).text == text
    assert generator.generate("x", max_tokens=6, use_generation_config=False).text == "aaaaaa"


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:`do_sample` is set to `False`")
@pytest.mark.parametrize(("config", "text"), GREEDY)
def test_transformers_gives_the_same(config, text):
    import torch
    import transformers

    sizes = {"vocab_size": VOCABULARY, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=BOS, eos_token_id=EOS))
    model.lm_head.register_forward_hook(lambda _, __, logits: torch.tensor(BIAS).expand_as(logits))
    made = model.generate(torch.tensor([[BOS, ord("x")]]), max_new_tokens=6, **config)[0, 2:].tolist()
    assert bytes(id for id in made if id != EOS).decode() == text


def test_the_prompt_is_penalized_and_the_caller_overrides(tmp_path):
    model = write(tmp_path, {"repetition_penalty": 3.0}, "config.json")
    assert run(MILRUN, "generate", model, "b", "--max-tokens", 3) == "aca\n"
    assert run(MILRUN, "generate", model, "b", "--max-tokens", 3, "--repetition-penalty", 1) == "aaa\n"
    write_files(model, {"generation_config.json": {}})
    assert run(MILRUN, "generate", model, "b", "--max-tokens", 3) == "aaa\n"


@pytest.mark.parametrize(
    ("config", "options", "same_as"),
    [
        ({"do_sample": True, "temperature": 2, "top_p": 0.8}, {}, {"temperature": 2, "top_k": 50, "top_p": 0.8}),
        ({"do_sample": True, "temperature": 900}, {}, {"temperature": 900, "top_k": 50}),
        ({"do_sample": True, "temperature": 900, "top_k": 0}, {}, {"temperature": 900}),
        ({"do_sample": True, "temperature": 2, "top_k": 2}, {"top_k": 3}, {"temperature": 2, "top_k": 3}),
        ({"do_sample": True, "typical_p": 0.5}, {"temperature": 0}, {}),
        ({"top_k": 2}, {"temperature": 2}, {"temperature": 2, "top_k": 2}),
    ],
)
def test_sampling(tmp_path, config, options, same_as):
    generator = milrun.TextGenerator(write(tmp_path, config))
    for seed in range(5):
        wanted = generator.generate("x", max_tokens=20, seed=seed, use_generation_config=False, **same_as)
        assert generator.generate("x", max_tokens=20, seed=seed, **options).tokens == wanted.tokens


def test_min_p(tmp_path):
    generator = milrun.TextGenerator(write(tmp_path, {"do_sample": True, "min_p": 0.3, "max_new_tokens": 200}))
    assert set(generator.generate("x").text) == set("ab")
    assert set(generator.generate("x", min_p=0.1).text) == set("abc")


def test_a_forced_end_is_a_limit(tmp_path):
    result = milrun.TextGenerator(write(tmp_path, {"forced_eos_token_id": EOS})).generate("x", max_tokens=3)
    assert (result.tokens, result.finish_reason) == ([A, A, EOS], "length")


def test_lengths_and_stop_strings(tmp_path):
    model = write(tmp_path, {"max_length": 5})
    said = run(MILRUN, "generate", model, "x").splitlines()
    assert "aaa" in said
    assert any("the length that the model's configuration sets" in line for line in said)
    assert "its max_length is 5, and the prompt has 5 tokens" in run(MILRUN, "generate", model, "wxyz", status=1)
    assert milrun.TextGenerator(model).generate("wxyz", max_tokens=2).text == "aa"
    write_files(model, {"generation_config.json": {"stop_strings": "ca", "no_repeat_ngram_size": 2}})
    assert milrun.TextGenerator(model).generate("x").text == "aaba"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"num_beams": 4}, "it sets 'num_beams', which is not supported"),
        ({"do_sample": True, "typical_p": 0.5}, "it sets 'typical_p'"),
        ({"sequence_bias": [[[1], 2.0]]}, "it sets 'sequence_bias'"),
        ({"repetition_penalty": 0}, "the repetition penalty is 0"),
        ({"do_sample": True, "top_p": "1"}, "'top_p' holds a string"),
    ],
)
def test_settings_that_cannot_be_followed(tmp_path, config, message):
    model = write(tmp_path, config)
    assert run(MILRUN, "generate", model, "x", "y", status=1).count(f"generation_config.json: {message}") == 1
    with pytest.raises(milrun.Error, match="pass use_generation_config=False"):
        milrun.TextGenerator(model).generate("x")
    assert run(MILRUN, "generate", model, "x", "--max-tokens", 2, "--no-generation-config") == "aa\n"


def test_an_encoder_and_a_decoder(tmp_path):
    bundle, whole = write_cipher(tmp_path), cipher("<eng-us>: a")
    write_files(bundle, {"generation_config.json": {"max_new_tokens": 3}})
    assert json.loads(run(MILRUN, "phonemize", bundle, "a", "--json").splitlines()[-1])["phonemes"] == whole[:3]
    write_files(bundle, {"generation_config.json": {"forced_bos_token_id": ord("Z") + 3}})
    assert milrun.Phonemizer(bundle).phonemize("a").text[0] == "Z"
    write_files(bundle, {"generation_config.json": {"num_beams": 4}})
    assert "it sets 'num_beams'" in run(MILRUN, "phonemize", bundle, "a", status=1)
    assert run(MILRUN, "phonemize", bundle, "a", "--no-generation-config") == whole + "\n"
    assert milrun.Phonemizer(bundle).phonemize("a", use_generation_config=False).text == whole


def test_files_saved_on_windows(tmp_path):
    model = write(tmp_path, {"repetition_penalty": 3.0}, windows=True)
    write_files(model, {"chat_template.jinja": CHATML + "\n.\n"}, windows=True)
    generator = milrun.TextGenerator(model)
    assert generator.generate("x", max_tokens=4).text == "abca"
    prompt = generator.chat_prompt([{"role": "user", "content": "Hi"}])
    assert prompt == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n."
