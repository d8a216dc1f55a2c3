"""The routes for embeddings and transcriptions, through OpenAI's own client."""

import json

import numpy as np
import openai
import pytest

import milrun
from serving import ENDLESS, Server, tensor
from support import COUNTER, DOUBLE, MILRUN, run, write_program
from whisper_bundles import RATE, random_weights, syllables, write_random_bundle, write_tokenizer, write_wav

KEY = "secret"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
TABLE = np.random.default_rng(0).integers(-9, 10, (256, 5))

# With a tokenizer of bytes, a text's vector is the sum of its bytes' rows.
ENCODER = """
func main<ios18>(tensor<int32, [1, ?]> input_ids) [FlexibleShapeInformation = tuple<int32>((
        ("DefaultShapes", {{"input_ids", [1, 4]}}), ("RangeDims", {{"input_ids", [[1, 1], [1, 16]]}})))] {
    tensor<fp32, [256, 5]> table = const()[val = tensor<fp32, [256, 5]>(TABLE)];
    tensor<fp32, [1, ?, 5]> rows = gather(x = table, indices = input_ids, axis = int32(0));
    tensor<fp32, [1, 5]> embedding = reduce_sum(x = rows, axes = tensor<int32, [1]>([1]), keep_dims = bool(false));
} -> (embedding);
""".replace("TABLE", json.dumps(TABLE.tolist()))


def embedding_of(text, dimensions=5):
    vector = TABLE[list(text.encode())].sum(0)[:dimensions]
    return pytest.approx(vector / np.linalg.norm(vector), abs=1e-6)


def client_of(server, key=KEY):
    return openai.OpenAI(base_url=f"http://{server.address}/v1", api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def bundle(ct, tmp_path_factory):
    return write_random_bundle(tmp_path_factory.mktemp("whisper"), random_weights(50))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    write_tokenizer(folder := tmp_path_factory.mktemp("encoder"))
    return write_program(folder, ENCODER)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 5 * RATE // 2) * syllables(2.5)
    return write_wav(tmp_path_factory.mktemp("audio") / "noise.wav", samples)


@pytest.fixture(scope="module")
def server(bundle, encoder, tmp_path_factory):
    models = [
        f"speech={bundle}",
        f"text={encoder}",
        f"double={write_program(tmp_path_factory.mktemp('double'), DOUBLE)}",
    ]
    with Server(*models, "--api-key", KEY, "--max-body", "1MB") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


def test_models(client):
    assert [model.id for model in client.models.list()] == ["speech", "text", "double"]
    assert client.models.retrieve("text").owned_by == "milrun"


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 4, "user": "someone"}])
def test_embeddings(client, options):
    texts = ["a cat", 'NaN "é"\n', "猫"]
    answer = client.embeddings.create(model="text", input=texts, **options)
    expected = [(i, embedding_of(text, options.get("dimensions"))) for i, text in enumerate(texts)]
    assert [(item.index, item.embedding) for item in answer.data] == expected
    assert (answer.model, answer.usage.prompt_tokens, answer.usage.total_tokens) == ("text", 17, 17)
    assert client.embeddings.create(model="text", input="a cat", **options).data[0].embedding == expected[0][1]


def test_an_embedding_model_takes_tensors_too(server):
    body = {"inputs": [tensor("input_ids", [7], [1, 1], "INT64")]}
    assert server.post("/v2/models/text/infer", body, AUTHORIZATION)[1]["outputs"][0]["data"] == TABLE[7].tolist()
    assert "/v1/audio/transcriptions" in server.post("/v2/models/speech/infer", body, AUTHORIZATION)[1]["error"]


def test_a_tokenizer_from_elsewhere_and_truncation(encoder, tmp_path):
    model = f"text={write_program(tmp_path, ENCODER)}"
    with Server(model, "--tokenizer", f"text={encoder.parent}", "--truncate") as server, client_of(server) as client:
        assert client.embeddings.create(model="text", input="x" * 15 + "yz").data[0].embedding == embedding_of(
            "x" * 15 + "y"
        )
    assert "not served" in run(MILRUN, "serve", model, "--tokenizer", "other=x", status=2, timeout=60)
    assert "absent" in run(
        MILRUN, "serve", model, "--tokenizer", f"text={tmp_path}/absent", "--port", 0, status=1, timeout=60
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "double"}, "does not embed text"),
        ({"model": "speech"}, "does not embed text"),
        ({"input": []}, "has 0 texts"),
        ({"input": ["a"] * 2049}, "has 2049 texts"),
        ({"input": ["a", ""]}, "input 1 has 0 bytes"),
        ({"input": ["a", "b" * 17]}, "input 1: the text has 17 tokens"),
        ({"input": [[1, 2]]}, "must hold strings"),
        ({"dimensions": 6}, "from 1 to 5"),
        ({"encoding_format": "hex"}, "'float' or 'base64'"),
    ],
)
def test_embeddings_that_are_refused(client, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        client.embeddings.create(**{"model": "text", "input": "a"} | options)
    assert caught.value.type == "invalid_request_error"


def test_transcriptions(client, bundle, recording):
    def create(**options):
        return client.audio.transcriptions.create(model="speech", file=recording, **options)

    transcriber = milrun.Transcriber(bundle)
    expected = transcriber.transcribe(recording)
    assert expected.text
    assert (create().text, create(temperature=0).usage.seconds) == (expected.text, 3)
    assert create(response_format="text") == expected.text + "\n"
    assert create(response_format="srt") == expected.to_srt()
    assert create(response_format="vtt") == expected.to_vtt()
    assert [(event.type, getattr(event, "text", None) or event.delta) for event in create(stream=True)] == [
        ("transcript.text.delta", expected.text),
        ("transcript.text.done", expected.text),
    ]

    options = {"language": "de", "prompt": "Grüße", "temperature": 0.5}
    expected = transcriber.transcribe(recording, timestamps="word", **options)
    verbose = create(response_format="verbose_json", timestamp_granularities=["word", "segment"], **options)
    openai.types.audio.TranscriptionVerbose.model_validate(verbose.to_dict())
    assert (verbose.text, verbose.language, verbose.duration) == (expected.text, "german", 2.5)
    assert [(s.start, s.end, s.text, s.temperature) for s in verbose.segments] == [
        (s.start, s.end, s.text, 0.5) for s in expected.segments
    ]
    words = [(w.start, w.end, w.text) for s in expected.segments for w in s.words]
    assert [(w.start, w.end, w.word) for w in verbose.words] == words != []


def test_the_end_of_a_long_prompt_counts(client, recording):
    def tokens(prompt):
        answer = client.audio.transcriptions.create(
            model="speech", file=recording, prompt=prompt, response_format="verbose_json"
        )
        return [segment.tokens for segment in answer.segments]

    ending = "The meeting is in Zürich, on Friday."
    assert tokens("Grüße. " * 20000 + ending) == tokens(ending) != tokens(ending + "Grüße. " * 20000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "text"}, "not a bundle of speech models"),
        ({"file": b"not audio"}, "file: "),
        ({"language": "Elvish"}, "Elvish"),
        ({"temperature": 2}, "from 0 to 1"),
        ({"response_format": "diarized_json"}, "must be 'json'"),
        ({"timestamp_granularities": ["word"]}, "verbose_json"),
        ({"include": ["logprobs"]}, "does not offer 'include'"),
    ],
)
def test_transcriptions_that_are_refused(client, recording, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.audio.transcriptions.create(**{"model": "speech", "file": recording} | options)


def test_no_request_names_a_file(client, bundle, encoder, recording):
    playlist = f"ffconcat version 1.0\nfile {recording}\n".encode()
    # ffmpeg refuses an absolute path by itself, so only the cause shows that the format was never opened.
    with pytest.raises(openai.BadRequestError, match=r"is a playlist|not installed"):
        client.audio.transcriptions.create(model="speech", file=("list.ffconcat", playlist))
    for file in ((str(recording), b""), str(recording).encode()):
        with pytest.raises(openai.BadRequestError):
            client.audio.transcriptions.create(model="speech", file=file)
    with pytest.raises(openai.NotFoundError):
        client.audio.transcriptions.create(model=str(bundle), file=recording)
    with pytest.raises(openai.NotFoundError) as caught:
        client.embeddings.create(model=str(encoder), input="a")
    assert caught.value.code == "model_not_found"


def test_limits_and_the_key(client, server):
    with client_of(server, "wrong") as stranger, pytest.raises(openai.AuthenticationError) as caught:
        stranger.models.list()
    assert caught.value.code == "invalid_api_key"
    with pytest.raises(openai.APIStatusError, match="limit of 1048576 bytes") as caught:
        client.audio.transcriptions.create(model="speech", file=bytes(20 << 20))
    assert caught.value.status_code == 413


def test_forms(server, recording):
    def post(body, kind='multipart/form-data; charset=utf-8; Boundary="a;b"'):
        status, answer = server.post("/v1/audio/transcriptions", body, AUTHORIZATION | {"Content-Type": kind})
        return answer["error"]["message"] if status == 400 else status

    model = b"--a;b\r\ncontent-disposition: form-data; name=model\r\n\r\nspeech\r\n"
    file = b"--a;b\r\nContent-Type: audio/wav\r\n"
    file += b'Content-Disposition: form-data; filename="\\"; name=x"; name="file"\r\n\r\n'
    file += recording.read_bytes() + b"\r\n"
    end = b"--a;b--"
    assert post(b"preamble\r\n" + file + model + end) == 200
    assert "'file' is missing" in post(model + end)
    assert "more than once" in post(model + model + file + end)
    assert "more than 100" in post(model * 101 + end)
    assert "no Content-Disposition" in post(b"--a;b\r\n\r\nx\r\n" + end)
    assert "must be multipart" in post(model + file + end, "application/json")
    assert "boundary of its" in post(model + file + end, "multipart/form-data; boundary=other")
    for cut in range(len(model + end)):
        assert "cut short" in post((model + end)[:cut])


def test_a_full_queue(encoder, tmp_path):
    models = [f"text={encoder}", f"counter={write_program(tmp_path, COUNTER)}"]
    with (
        Server(*models, "--workers", 1, "--max-queue", 0) as server,
        client_of(server) as client,
        server.connect(ENDLESS),
    ):
        server.wait_for("milrun_requests_running", 1)
        with pytest.raises(openai.RateLimitError) as caught:
            client.embeddings.create(model="text", input="a")
    assert caught.value.response.headers["retry-after"] == "1"


def test_a_transcription_stops_when_its_time_is_up(bundle, tmp_path):
    minutes = write_wav(tmp_path / "long.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 300 * RATE))
    with Server(f"speech={bundle}", "--timeout", 0.01) as server, client_of(server) as client:
        with pytest.raises(openai.APIStatusError, match=r"limit of 0\.01 s") as caught:
            client.audio.transcriptions.create(model="speech", file=minutes)
        assert caught.value.status_code == 408
