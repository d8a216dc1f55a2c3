"""The server follows a text model's files as `milrun embed` does, and has the same options."""

import openai
import pytest

from serving import Server
from support import MILRUN, run
from test_serve_openai import client_of
from test_text_settings import NO_PADDING, ROBERTA, STATES, unit, write_echo, write_sentence_model
from text_models import write_encoder


def embed(server, model, text, **options):
    with client_of(server) as client:
        vector = client.embeddings.create(model=model, input=text, **options).data[0].embedding
    return pytest.approx(vector, abs=1e-5)


def test_files_and_options(tmp_path):
    for name in "padded", "placed":
        (tmp_path / name).mkdir()
    models = {
        "plain": write_sentence_model(tmp_path / "plain", {}),
        "unsettled": (bare := write_encoder(tmp_path / "bare", "last_hidden_state")),
        "pooled": bare,
        "padded": write_echo(tmp_path / "padded", ["input_ids"], NO_PADDING),
        "placed": write_echo(tmp_path / "placed", ["input_ids", "position_ids"], ROBERTA),
    }
    options = ["--pooling", "pooled=max", "--prompt", "pooled=A ", "--tokenizer-class", "pooled=bert"]
    options += ["--pad-id", "padded=5", "--first-position", "placed=2", "--prompt", "plain="]
    with Server(*(f"{name}={model}" for name, model in models.items()), *options) as server:
        assert embed(server, "plain", "A good cat", dimensions=2) == STATES.mean(0)[:2].tolist()
        assert embed(server, "pooled", "good cat") == unit(STATES.max(0))
        assert embed(server, "padded", "a") == unit([0, 4, 2, 5, 5, 5])
        assert embed(server, "placed", "a") == unit([2, 3, 4, 1, 1, 1])
        assert "choose a --pooling" in server.notes
        with pytest.raises(openai.BadRequestError, match="the server's log says why"):
            embed(server, "unsettled", "cat")
    with Server(f"plain={models['plain']}", "--normalize") as server:
        assert embed(server, "plain", "A good cat") == unit(STATES.mean(0))


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        (["--pooling", "other=cls"], 2, "--pooling names 'other', which is not served"),
        (["--pad-id", "text=x"], 2, "--pad-id: 'x' is not a number"),
        (["--pad-id", "text=-1"], 1, "the padding id -1 is not among the tokens"),
        (["--pooling", "text=sum"], 1, "the pooling 'sum' is unknown"),
    ],
)
def test_bad_options(tmp_path, option, status, message):
    model = write_encoder(tmp_path, "last_hidden_state")
    assert message in run(MILRUN, "serve", f"text={model}", "--port", 0, *option, status=status)
