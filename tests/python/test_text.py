"""classify, embed and phonemize, on tiny models."""

import csv
import json
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import milrun
from mock_hub import MockHub
from support import MILRUN, run
from text_models import cipher, hidden_states, logits, softmax, write_cipher, write_encoder

NLI = {"2": "Neutral", "0": "Contradiction", "1": "Entailment"}


@pytest.fixture
def nli(tmp_path):
    return write_encoder(tmp_path / "nli", id2label=NLI)


def rows(*command):
    return [json.loads(line) for line in run(MILRUN, *command, "--json").splitlines()]


def assert_scores(scores, names, wanted):
    assert scores == pytest.approx(dict(zip(names, wanted, strict=True)), abs=1e-5)


def assert_classes(scores, wanted):
    assert_scores(scores, ["Contradiction", "Entailment", "Neutral"], softmax(wanted))


@pytest.mark.parametrize("words", [1, 6, 7, 10, 11, 14])
def test_the_smallest_function_that_fits(nli, words):
    text = " ".join(["good"] * words)
    scores = milrun.Classifier(nli).classify(text)
    assert_classes(scores, logits(text))
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    assert_classes(milrun.Classifier(nli, function="len16").classify(text), logits(text, length=16))


def test_classify_command(nli):
    wanted = softmax(logits("good film"))
    assert run(MILRUN, "classify", nli.parent, "good film") == f"{NLI[str(wanted.argmax())]}\t{wanted.max():.4f}\n"
    (row,) = rows("classify", nli, "--pair", "A cat", "bad film", "--classes", r"a, b\,c,d")
    assert_scores(row["scores"], ["a", "b,c", "d"], softmax(logits("A cat", "bad film")))
    assert row["score"] == row["scores"][row["label"]] == max(row["scores"].values())


def test_arguments_are_taken_as_typed(nli):
    texts = ["[CLS] good, bad [SEP]", "run", "[]", "-bad"]
    assert [
        row["text"] for row in map(json.loads, run(MILRUN, "classify", nli, "--json", "--", *texts).splitlines())
    ] == texts


def test_a_batch_of_pairs_goes_on_after_a_failure(nli, tmp_path):
    (source := tmp_path / "in.csv").write_text(f"premise,hypothesis\ngood,bad\n{'cat ' * 20},bad\nA film,café\n")
    said = run(MILRUN, "classify", nli, "-i", source, "-o", tmp_path / "out.csv", "--jobs", 2, status=1)
    assert "line 3: the pair of texts has 24 tokens, and the model takes at most 16" in said
    results = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    for row in results[0], results[-1]:
        assert float(row["score"]) == pytest.approx(softmax(logits(row["premise"], row["hypothesis"])).max(), abs=1e-5)


def test_a_passage_is_not_taken_for_a_second_text_unasked(nli, tmp_path):
    def scores(header, *options):
        (source := tmp_path / "in.csv").write_text(f"{header}\ngood,bad\n")
        return run(MILRUN, "classify", nli, "-i", source, *options)

    assert scores("query,passage") == scores("text,hypothesis") == scores("text,passage", "--pair")
    assert scores("query,passage") != scores("text,passage", "--column", "text")
    assert "may be a pair or not" in run(MILRUN, "classify", nli, "-i", tmp_path / "in.csv", status=1)


def test_zero_shot(nli):
    labels = ["good", "bad", "cat"]
    each = np.array([logits("A film", f"This example is {label} .") for label in labels])
    (row,) = rows("classify", nli, "A film", "--labels", "good,bad", "--labels", "cat")
    assert_scores(row["scores"], labels, softmax(each[:, 1]))
    classifier = milrun.Classifier(nli)
    alone = [softmax(row[:2])[1] for row in each]
    assert_scores(classifier.zero_shot("A film", labels, multi_label=True), labels, alone)
    assert_scores(classifier.zero_shot("A film", ["good"]), ["good"], alone[:1])
    wanted = softmax([logits("A film", f"{label} film")[1] for label in labels])
    assert_scores(classifier.zero_shot("A film", labels, hypothesis="{} film"), labels, wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--labels", "a,a"], "the label 'a' is listed twice"),
        (["--labels", "a,,b"], "a label is empty"),
        (["--labels", "a", "--hypothesis", "b"], "has no {} for the label"),
        (["--labels", "a", "--classes", "x,y,z"], "need a class named 'entailment', but it has 'x', 'y', 'z'"),
        (["--classes", "x,y"], "it has 3 classes, but 2 are named"),
        ([" "], "the text is empty"),
        ([" ", "--pair"], "the second text is empty"),
        (["--tokenizer", "nowhere.json"], "nowhere.json"),
    ],
)
def test_classify_refuses(nli, options, message):
    assert message in run(MILRUN, "classify", nli, "good", *options, status=1)


def test_kinds_of_scores(tmp_path):
    names, wanted = ["LABEL_0", "LABEL_1", "LABEL_2"], logits("good")
    for index, (output, problem, scores) in enumerate(
        [
            ("result", None, softmax(wanted)),
            ("logits", "multi_label_classification", 1 / (1 + np.exp(-wanted))),
            ("logits", "regression", wanted),
        ]
    ):
        model = write_encoder(tmp_path / str(index), output, problem_type=problem)
        assert_scores(milrun.Classifier(model).classify("good"), names, scores)
    assert "note: no config.json with id2label" in run(MILRUN, "classify", model, "good")


def test_truncation_is_never_silent(nli):
    long = "good " * 10 + "bad " * 10
    with pytest.raises(milrun.InputError, match=r"the text has 22 tokens, and the model takes at most 16.*truncate"):
        milrun.Classifier(nli).classify(long)
    classifier = milrun.Classifier(nli, truncate=True)
    assert_classes(classifier.classify(long), logits("good " * 10 + "bad " * 4))
    assert_classes(classifier.classify("A cat", long), logits("A cat", "good " * 10 + "bad"))
    assert_classes(classifier.classify(long, "cat " * 9), logits("good " * 7, "cat " * 6))
    wanted = softmax(logits("good " * 3, "cat " * 10)[:2])[1]
    assert_scores(classifier.zero_shot(long, ["cat " * 10], hypothesis="{}"), ["cat " * 10], [wanted])
    with pytest.raises(milrun.InputError, match="no room for the text"):
        classifier.zero_shot("good", [long])


def test_the_form_of_a_text_does_not_matter(nli, tmp_path):
    text = "\ufeff" + unicodedata.normalize("NFD", "café\r\ngood")
    assert_classes(milrun.Classifier(nli).classify(text), logits("café good"))
    assert (
        milrun.Phonemizer(write_cipher(tmp_path)).phonemize(text).text
        == f"{cipher('<eng-us>: café')} {cipher('<eng-us>: good')}"
    )


def test_invalid_text(nli):
    with pytest.raises(milrun.InputError, match="not valid UTF-8: byte 4 is 0xED"):
        milrun.Classifier(nli).classify("caf\udce9")
    assert "UTF-8" in run(MILRUN, "classify", nli, "caf\udce9", status=1, errors="replace")
    with pytest.raises(TypeError, match="not the one string"):
        milrun.Classifier(nli).zero_shot("good", "cat")


def test_the_tokenizer_is_looked_for(nli, tmp_path):
    shutil.copytree(nli, alone := tmp_path / "alone/text.mlmodelc")
    said = run(MILRUN, "classify", alone, "good", status=1)
    assert "needs the tokenizer.json" in said
    assert "--tokenizer" in said
    archive = shutil.make_archive(nli.parent / "packed", "zip", nli.parent, nli.name)
    assert_classes(milrun.Classifier(archive).classify("good"), logits("good"))
    for given in nli.parent, nli.parent / "vocab.txt":
        assert_classes(milrun.Classifier(alone, tokenizer=given).classify("good"), logits("good"))

    (alone.parent / "config.json").write_text('{"_name_or_path": "owner/model"}')
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    assert "needs the tokenizer.json of owner/model" in run(MILRUN, "classify", alone, "good", status=1, env=offline)


def test_the_tokenizer_and_the_classes_are_fetched(nli, tmp_path):
    files = {name: (nli.parent / name).read_bytes() for name in ("vocab.txt", "config.json")}
    shutil.copytree(nli, alone := tmp_path / "alone/text.mlmodelc")
    (alone / "metadata.json").write_text('[{"userDefinedMetadata": {"co.huggingface.exporters.name": "owner/repo"}}]')
    wanted = run(MILRUN, "classify", nli, "good")
    with closing(MockHub()) as hub:
        hub.commit(files | {"model.safetensors": b"", "coreml/a.mlmodelc/model.mil": (nli / "model.mil").read_bytes()})
        env = {"HF_ENDPOINT": hub.api.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "no_proxy": "*"}
        assert run(MILRUN, "classify", alone, "good", env=env).endswith(wanted)
        assert hub.downloads() == sorted(files)
        assert run(MILRUN, "classify", "hf:owner/repo", "good", env=env).endswith(wanted)
        assert hub.downloads() == ["coreml/a.mlmodelc/model.mil"]
    assert run(MILRUN, "classify", alone, "good", env=env | {"HF_HUB_OFFLINE": "1"}) == wanted


def test_a_tokenizer_with_too_many_tokens(tmp_path):
    with pytest.raises(milrun.InputError, match=r"vocab\.txt gives the id 9, but the model has only 9 tokens"):
        milrun.Classifier(write_encoder(tmp_path, vocab_size=9)).classify("cat")


def test_threads_share_a_pipeline(nli):
    texts = ["good " * count for count in range(1, 15)] * 4
    with ThreadPoolExecutor(4) as pool:
        for text, scores in zip(texts, pool.map(milrun.Classifier(nli).classify, texts), strict=True):
            assert_classes(scores, logits(text))


def test_pooling(tmp_path):
    model, states = write_encoder(tmp_path, "last_hidden_state"), hidden_states("A good cat")
    for pooling, wanted in {"mean": states.mean(0), "cls": states[0], "max": states.max(0), "last": states[-1]}.items():
        vector = milrun.Embedder(model, pooling=pooling, normalize=False).embed("A good cat")
        np.testing.assert_allclose(vector, wanted, atol=1e-6)

    assert "choose a --pooling of mean, cls, max or last" in run(MILRUN, "embed", model, "cat", status=1)

    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(
        '{"pooling_mode_mean_tokens": false, "pooling_mode_max_tokens": true}'
    )
    (row,) = rows("embed", model, "A good cat")
    assert row["tokens"] == 5
    np.testing.assert_allclose(row["embedding"], states.max(0) / np.linalg.norm(states.max(0)), atol=1e-6)

    (tmp_path / "modules.json").write_text('[{"type": "sentence_transformers.models.Dense"}]')
    assert "dense layer" in run(MILRUN, "embed", model, "cat", status=1)


def test_a_model_that_pools_itself(tmp_path):
    model = write_encoder(tmp_path, "last_hidden_state, embedding")
    wanted = [hidden_states(text).sum(0) for text in ("cat", "")]
    embedder = milrun.Embedder(model, normalize=False)
    np.testing.assert_allclose(embedder.embed(["cat", ""]), wanted, atol=1e-6)
    assert embedder.embed([]).shape == (0, 3)
    np.testing.assert_allclose(
        np.loadtxt([run(MILRUN, "embed", model, "--no-normalize", input="cat\n")]), wanted[0], atol=1e-6
    )
    with pytest.raises(milrun.InputError, match="text 1: the text has 22 tokens"):
        embedder.embed(["cat", "cat " * 20])


def test_the_wrong_command_for_a_model(nli, tmp_path):
    encoder = write_encoder(tmp_path / "encoder", "embedding")
    assert "'milrun classify' runs classifiers" in run(MILRUN, "embed", nli, "cat", status=1)
    assert "try 'milrun embed'" in run(MILRUN, "classify", encoder, "cat", status=1)
    assert "nothing to pool" in run(MILRUN, "embed", encoder, "cat", "--pooling", "cls", status=1)
    assert "holds 2 models" in run(MILRUN, "classify", tmp_path, "cat", status=1)
    assert "both the encoder and the decoder" in run(MILRUN, "phonemize", nli, "cat", status=1)


def test_phonemize(tmp_path):
    bundle = write_cipher(tmp_path)
    assert run(MILRUN, "phonemize", bundle, "pork", "style").split() == [
        cipher("<eng-us>: pork"),
        cipher("<eng-us>: style"),
    ]
    (row,) = rows("phonemize", bundle, "el niño", "--language", "spa")
    assert (row["phonemes"], row["finish_reason"]) == (f"{cipher('<spa>: el')} {cipher('<spa>: niño')}", "stop")
    phonemizer = milrun.Phonemizer(bundle)
    assert phonemizer.phonemize(" ") == milrun.Phonemes("", (), True)
    assert phonemizer.phonemize("a").tokens == tuple(byte + 3 for byte in cipher("<eng-us>: a").encode())
    with pytest.warns(UserWarning, match="not trained on 'cmn'.* zho-s"):
        assert phonemizer.phonemize("好", language="cmn").text == cipher("<cmn>: 好")
    with pytest.raises(milrun.InputError, match="'en-US' is not a language code"):
        phonemizer.phonemize("a", language="en-US")


def test_phonemize_at_its_limits(tmp_path):
    bundle = write_cipher(tmp_path)
    assert "has 25 bytes, and the model takes at most 24" in run(MILRUN, "phonemize", bundle, "a" * 15, status=1)
    said = run(MILRUN, "phonemize", bundle, "a" * 14)
    assert "is cut off" in said
    assert cipher("<eng-us>: " + "a" * 14) in said.splitlines()
    phonemizer = milrun.Phonemizer(bundle, truncate=True)
    assert phonemizer.phonemize("a" + "é" * 9).text == cipher("<eng-us>: a" + "é" * 6)
    result = phonemizer.phonemize("a", max_tokens=3)
    assert (result.text, result.finished) == (cipher("<en"), False)
