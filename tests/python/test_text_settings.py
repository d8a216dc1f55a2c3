"""Padding, positions, and the files of sentence-transformers, on tiny models."""

import json

import numpy as np
import pytest

import milrun
from support import MILRUN, run, write_program
from text_models import WORDS, hidden_states, write_encoder, write_files

ROBERTA = {"vocab.txt": "[CLS]\n[PAD]\n[SEP]\n[UNK]\na\nb\n"}
LEFT = {"tokenizer_config.json": {"padding_side": "left", "truncation_side": "left"}}
NO_PADDING = {"vocab.txt": "[CLS]\nc\n[SEP]\n[UNK]\na\nb\n"}
STATES = hidden_states("A good cat")


def write_echo(folder, inputs, files):
    """Its vector is its last input, of 6 tokens."""
    row = "tensor<int32, [1, 6]>"
    program = f"""func main<ios18>({", ".join(f"{row} {name}" for name in inputs)}) {{
        tensor<fp32, [1, 6]> embedding = cast(x = {inputs[-1]}, dtype = string("fp32"));
    }} -> (embedding);"""
    write_program(folder, program)
    return write_files(folder, files)


def embed(model, text, **options):
    """By Python and by the command, which must agree."""
    vector = milrun.Embedder(model, **options).embed(text)
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        flags += [f"--{flag}"] if value is True else [f"--no-{flag}"] if value is False else [f"--{flag}", value]
    np.testing.assert_allclose(
        json.loads(run(MILRUN, "embed", model, text, "--json", *flags))["embedding"], vector, 1e-6
    )
    return pytest.approx(vector.tolist(), abs=1e-5)


def unit(vector):
    return (vector / np.linalg.norm(vector)).tolist()


@pytest.mark.parametrize(
    ("config", "files", "positions"),
    [
        ({"model_type": "bert"}, {}, [0, 1, 2, 3, 4, 5]),
        ({"model_type": "bert"}, LEFT, [0, 0, 0, 1, 2, 3]),
        ({"model_type": "xlm-roberta", "pad_token_id": 1}, {}, [2, 3, 4, 5, 1, 1]),
        ({"model_type": "mpnet"}, LEFT, [1, 1, 2, 3, 4, 5]),
        ({"model_type": "clap", "text_config": {"model_type": "clap_text_model"}}, {}, [2, 3, 4, 5, 1, 1]),
    ],
)
def test_positions(tmp_path, config, files, positions):
    files = ROBERTA | files | {"config.json": config | {"tokenizer_class": "BertTokenizer"}}
    model = write_echo(tmp_path, ["input_ids", "attention_mask", "position_ids"], files)
    assert embed(model, "a b", normalize=False) == positions


def test_positions_that_no_file_settles(tmp_path):
    model = write_echo(tmp_path, ["input_ids", "position_ids"], ROBERTA)
    assert "set --first-position to 2 for RoBERTa" in run(MILRUN, "embed", model, "a", status=1)
    assert embed(model, "a", normalize=False, first_position=2) == [2, 3, 4, 1, 1, 1]


def test_positions_after_the_padding_leave_less_room(tmp_path):
    config = {"model_type": "roberta", "tokenizer_class": "BertTokenizer", "max_position_embeddings": 6}
    model = write_echo(tmp_path, ["input_ids"], ROBERTA | {"config.json": config})
    assert "has 5 tokens, and the model takes at most 4" in run(MILRUN, "embed", model, "a a a", status=1)


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        (ROBERTA, [0, 4, 2, 1, 1, 1]),
        (ROBERTA | LEFT, [1, 1, 1, 0, 4, 2]),
        (ROBERTA | {"special_tokens_map.json": {"pad_token": "b"}}, [0, 4, 2, 5, 5, 5]),
        (NO_PADDING | {"config.json": {"pad_token_id": 3}}, [0, 4, 2, 3, 3, 3]),
    ],
)
def test_padding(tmp_path, files, ids):
    assert embed(write_echo(tmp_path, ["input_ids"], files), "a", normalize=False) == ids


def test_padding_that_no_file_settles(tmp_path):
    model = write_echo(tmp_path, ["input_ids"], NO_PADDING)
    with pytest.raises(milrun.ModelError, match=r"takes no mask.*set pad_id="):
        milrun.Embedder(model).embed("a")
    assert embed(model, "a", normalize=False, pad_id=5) == [0, 4, 2, 5, 5, 5]
    assert embed(model, "a b a b", normalize=False) == [0, 4, 5, 4, 5, 2]


def test_truncation_on_the_left(tmp_path):
    model = write_echo(tmp_path, ["input_ids"], ROBERTA | LEFT)
    assert embed(model, "a a a b b b", normalize=False, truncate=True) == [0, 4, 5, 5, 5, 2]


def modules(*names):
    paths = {"Pooling": "1_Pooling", "Dense": "2_Dense"}
    return [{"type": f"sentence_transformers.models.{name}", "path": paths.get(name, "")} for name in names]


def write_sentence_model(folder, files, output="last_hidden_state", windows=False):
    write_encoder(folder, output)
    usual = {"modules.json": modules("Transformer", "Pooling"), "1_Pooling/config.json": {"pooling_mode": "mean"}}
    return write_files(folder, usual | files, windows)


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        ({"pooling_mode": "cls"}, STATES[0]),
        ({"pooling_mode": "lasttoken"}, STATES[-1]),
        ({"pooling_mode": "weightedmean"}, np.average(STATES, 0, np.arange(1, 6))),
        ({"pooling_mode": ["mean_sqrt_len_tokens", "cls"]}, [*STATES.sum(0) / 5**0.5, *STATES[0]]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, [*STATES.max(0), *STATES.mean(0)]),
    ],
)
def test_pooling_files(tmp_path, config, wanted):
    assert embed(write_sentence_model(tmp_path, LEFT | {"1_Pooling/config.json": config}), "A good cat") == list(wanted)


def test_a_vector_that_lacks_its_dense_layer(tmp_path):
    files = {"modules.json": modules("Transformer", "Pooling", "Dense"), "2_Dense/config.json": {"out_features": 2}}
    model = write_sentence_model(tmp_path, files, "embedding")
    assert "gives 3 values, so it lacks the dense layer" in run(MILRUN, "embed", model, "cat", status=1)
    write_files(model, {"2_Dense/config.json": {"out_features": 3}})
    assert embed(model, "A good cat") == STATES.sum(0).tolist()


def test_a_pooler_is_not_taken_for_the_files_pooling(tmp_path):
    model = write_sentence_model(tmp_path, {}, "embedding")
    [program] = model.rglob("model.mil")
    program.write_text(program.read_text().replace("embedding", "pooler_output"))
    assert "gives only 'pooler_output'" in run(MILRUN, "embed", model, "cat", status=1)
    assert embed(model, "A good cat", pooling="cls") == STATES.sum(0).tolist()


def test_the_normalize_module(tmp_path):
    model = write_sentence_model(tmp_path, {}, "embedding")
    assert embed(model, "A good cat") == STATES.sum(0).tolist()
    assert embed(model, "A good cat", normalize=True) == unit(STATES.sum(0))
    write_files(model, {"modules.json": modules("Transformer", "Pooling", "Normalize")})
    assert embed(model, "A good cat") == unit(STATES.sum(0))
    write_files(model, {"config_sentence_transformers.json": {"truncate_dim": 2}})
    assert embed(model, "A good cat") == unit(STATES.sum(0))[:2]
    assert embed(model, "A good cat", normalize=True) == unit(STATES.sum(0)[:2])


@pytest.mark.parametrize(
    "files",
    [
        {"sentence_bert_config.json": {"max_seq_length": 4}},
        {"sentence_albert_config.json": {"max_seq_length": 4}},
        {"sentence_bert_config.json": {"tokenizer_args": {"trust_remote_code": True, "model_max_length": 4}}},
        {"tokenizer_config.json": {"model_max_length": 4}},
    ],
)
def test_max_seq_length(tmp_path, files):
    model = write_sentence_model(tmp_path, files)
    assert "texts are cut to 4 tokens" in run(MILRUN, "embed", model, "A good cat")
    assert milrun.Embedder(model).embed("A good cat") == pytest.approx(hidden_states("A good").mean(0), abs=1e-5)
    assert embed(model, "A good cat", truncate=True) == hidden_states("A good").mean(0).tolist()


@pytest.mark.parametrize("windows", [False, True])
def test_lower_case_and_prompts(tmp_path, windows):
    files = {
        "vocab.txt": "\n".join(WORDS),
        "sentence_bert_config.json": {"do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"query": "BAD film "}, "default_prompt_name": "query"},
    }
    model, states = write_sentence_model(tmp_path, files, windows=windows), hidden_states("bad film café [SEP]")
    assert embed(model, "CAFÉ [SEP]") == states.mean(0).tolist()
    assert embed(model, "Cat", prompt="") == hidden_states("cat").mean(0).tolist()
    write_files(model, {"1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False}}, windows)
    assert embed(model, "CAFÉ [SEP]") == states[3:].mean(0).tolist()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": modules("Transformer", "Pooling", "Dense")}, "lists a dense layer"),
        ({"modules.json": modules("Transformer", "Pooling", "LayerNorm")}, "models.LayerNorm', which the model lacks"),
        ({"modules.json": [{"type": "a.Pooling", "path": "2_Pooling"}]}, "choose a --pooling of mean"),
        ({"modules.json": [{"type": "a.Pooling", "path": "../1_Pooling"}]}, "outside the model's"),
        ({"1_Pooling/config.json": {"pooling_mode": "median"}}, "the pooling 'median', which is not supported"),
        ({"sentence_bert_config.json": {"max_seq_length": "9"}}, "sentence_bert_config.json: 'max_seq_length' holds"),
        ({"sentence_bert_config.json": {"modality_config": {"message": {"method": "forward"}}}}, "in 'message'"),
        ({"config_sentence_transformers.json": {"default_prompt_name": "a"}}, "'a', which its prompts lack"),
    ],
)
def test_files_that_cannot_be_followed(tmp_path, files, message):
    assert message in run(MILRUN, "embed", write_sentence_model(tmp_path, files), "cat", status=1)
