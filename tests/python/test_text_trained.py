"""classify, embed and phonemize against PyTorch, and on the reference programs. Run with -s to see the figures."""

import json

import numpy as np
import pytest

import milrun
from support import MILRUN, cosine, run
from text_models import softmax, write_byte_encoder

TEXTS = [
    "Superb.",
    "It was neither good nor bad, I suppose.",
    "The plot drags, the jokes fall flat, and I left before the end.",
    "Ein schöner Film — naïve, but 👍!",
    "The striker scored twice in the last ten minutes, and the crowd, which had all but given up, sang until midnight.",
    "The tide went out before dawn, and the boats lay on their sides in the mud until the water came back. " * 5,
]
PAIRS = [
    ("A man is playing a guitar.", "Someone is making music."),
    ("A man is playing a guitar.", "Nobody is playing anything."),
    ("A man is playing a guitar.", "He is a famous singer."),
]
WORDS = [
    ("eng-us", "barbecued"),
    ("eng-us", "Cantonese"),
    ("spa", "niño"),
    ("jpn", "東京"),
    ("hin", "नमस्ते"),
    ("fra", "a"),
]
PROMPTS = [
    "Translate English to German: The house is wonderful, and the garden behind it is full of flowers.",
    "Answer the question: What is the boiling point of water?",
    "summarize: The tide went out before dawn, and the boats lay on their sides until the water came back.",
    "Is this review positive or negative? I loved it.",
]


def assert_same_scores(name, pairs):
    worst = max(abs(got[label] - score) for got, wanted in pairs for label, score in wanted.items())
    print(f"{name}: {len(pairs)} results, scores within {worst:.5f}")
    assert [next(iter(got)) for got, _ in pairs] == [next(iter(wanted)) for _, wanted in pairs]
    assert worst < 0.005  # The conversion rounds the weights to fp16.


def scores_of(result):
    return {entry["label"]: entry["score"] for entry in result}


@pytest.mark.trained
def test_sentiment(converted):
    from transformers import pipeline

    from scripts.trained.text import SENTIMENT

    reference = pipeline("text-classification", SENTIMENT, top_k=None)
    classifier = milrun.Classifier(converted("sentiment"), truncate=True)
    texts = [*TEXTS, TEXTS[-1] * 2]
    wanted = reference(texts, truncation=True, max_length=128)
    assert_same_scores(
        "sentiment", [(classifier.classify(t), scores_of(w)) for t, w in zip(texts, wanted, strict=True)]
    )


@pytest.mark.trained
def test_inference_and_zero_shot(converted):
    from transformers import pipeline

    from scripts.trained.text import INFERENCE

    classifier = milrun.Classifier(converted("inference"))
    reference = pipeline("text-classification", INFERENCE, top_k=None)
    results = [(classifier.classify(a, b), scores_of(reference([{"text": a, "text_pair": b}])[0])) for a, b in PAIRS]
    assert [next(iter(got)) for got, _ in results] == ["entailment", "contradiction", "neutral"]
    assert_same_scores("pairs", results)

    reference = pipeline("zero-shot-classification", model=reference.model, tokenizer=reference.tokenizer)
    labels, results = ["sport", "cinema", "the sea"], []
    for text in TEXTS[2:]:
        for multi_label in (False, True):
            wanted = reference(text, labels, multi_label=multi_label)
            got = classifier.zero_shot(text, labels, multi_label=multi_label)
            results.append((got, dict(zip(wanted["labels"], wanted["scores"], strict=True))))
    assert_same_scores("zero-shot", results)


@pytest.mark.trained
@pytest.mark.parametrize("name", ["minilm", "minilm-tokens"])
def test_embeddings(converted, name):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    from scripts.trained import minilm

    tokens = AutoTokenizer.from_pretrained(minilm.NAME)(TEXTS, padding=True, return_tensors="pt")
    wanted = minilm.Encoder().eval()(tokens.input_ids, tokens.attention_mask).detach().numpy()
    source = snapshot_download(minilm.NAME, allow_patterns="*.json", ignore_patterns=["onnx/*", "openvino/*"])
    said = run(MILRUN, "embed", converted(name), *TEXTS, "--tokenizer", source, "--json")
    rows = [json.loads(line) for line in said.splitlines()]
    assert [row["tokens"] for row in rows] == tokens.attention_mask.sum(1).tolist()
    worst = min(cosine(row["embedding"], vector) for row, vector in zip(rows, wanted, strict=True))
    print(f"{name}: cosine {worst:.7f}")
    assert worst >= 0.9999
    np.testing.assert_allclose([row["embedding"] for row in rows], wanted, atol=1e-3)


def assert_same_tokens(got, model, inputs):
    wanted = model.generate(**inputs, max_new_tokens=128, do_sample=False, num_beams=1)[0, 1:].tolist()
    print(f"{len(wanted)} tokens: {got.text!r}")
    assert [*got.tokens, *[model.config.eos_token_id] * got.finished] == wanted
    return wanted


@pytest.mark.trained
def test_flan_t5(converted):
    from transformers import AutoTokenizer, T5ForConditionalGeneration

    from scripts.trained.text import FLAN

    model, tokenizer = T5ForConditionalGeneration.from_pretrained(FLAN), AutoTokenizer.from_pretrained(FLAN)
    phonemizer = milrun.Phonemizer(converted("flan-t5-greedy"))
    for prompt in PROMPTS:
        got = phonemizer.phonemize(prompt)
        wanted = assert_same_tokens(got, model, tokenizer(prompt, return_tensors="pt"))
        assert got.text == tokenizer.decode(wanted, skip_special_tokens=True, clean_up_tokenization_spaces=False)


@pytest.mark.trained
def test_byt5_with_random_weights(converted):
    from transformers import ByT5Tokenizer, T5ForConditionalGeneration

    folder = converted("byt5-random")
    model, phonemizer = T5ForConditionalGeneration.from_pretrained(folder / "pytorch"), milrun.Phonemizer(folder)
    results = set()
    for language, word in WORDS:
        inputs = ByT5Tokenizer()(f"<{language}>: {word}", add_special_tokens=False, return_tensors="pt")
        results.add(tuple(assert_same_tokens(phonemizer.phonemize(word, language=language), model, inputs)))
    assert len(results) == len(WORDS)


@pytest.mark.parametrize("model_in_form", ["byt5", "byt5-decoder"], indirect=True)
def test_a_whole_byt5_decoder(model_in_form, tmp_path):
    decoder = model_in_form
    write_byte_encoder(tmp_path, None, 256)
    (tmp_path / "MultilingualG2PDecoder.mlmodelc").symlink_to(decoder)
    phonemizer, plain = milrun.Phonemizer(tmp_path), milrun.Model(decoder, optimize=False)
    for language, word in WORDS[1:4]:
        source = np.frombuffer(f"<{language}>: {word}".encode(), np.uint8)[None].astype(np.int32) + 3
        fixed = {"encoder_hidden_states": np.eye(256)[source], "encoder_attention_mask": np.ones_like(source)}
        ids = [0]
        while len(ids) <= 10 and ids[-1] != 1:
            ids.append(plain.predict(fixed | {"decoder_input_ids": [ids]})["logits"][0, -1].argmax())
        got = phonemizer.phonemize(word, language=language, max_tokens=10)
        assert [*got.tokens, *[1] * got.finished] == ids[1:]


@pytest.mark.trained
def test_the_reference_modernbert(reference_case):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path, classes = reference_case("modernbert-nli") / "model.mlmodelc", ["entailment", "neutral", "contradiction"]
    file = hf_hub_download("answerdotai/ModernBERT-large", "tokenizer.json")
    classifier = milrun.Classifier(path, tokenizer=file, classes=classes, precision="fp32")
    for length, pair in {128: PAIRS[0], 192: (TEXTS[-1], TEXTS[-2])}.items():
        ids = Tokenizer.from_file(file).encode(*pair).ids
        padded = np.array([ids + [50283] * (length - len(ids))])
        model = milrun.Model(path, f"len{length}", precision="fp32")
        wanted = softmax(model.predict({"input_ids": padded, "attention_mask": padded != 50283})["logits"][0])
        assert classifier.classify(*pair) == pytest.approx(dict(zip(classes, wanted, strict=True)), abs=1e-3)
