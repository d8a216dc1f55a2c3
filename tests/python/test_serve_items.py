"""The routes that take one photo or text, tried with curl itself."""

import base64
import gzip
import json
import re
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image

import milrun
from serving import Server, raw_post, read_answer, tensor
from support import MILRUN, ROOT, run, write_program
from text_models import write_encoder

TEXT = "A good film, café."
ENDLESS_CLASSIFIER = """
func main<ios18>(tensor<fp32, [1, 3, 1, 1]> x) {
    tensor<fp32, [3]> start = squeeze(x = x);
    tensor<fp32, [3]> logits = while_loop(loop_vars = (start))
        (tensor<fp32, [3]> seen) {
            tensor<fp32, []> least = reduce_min(x = seen);
            tensor<bool, []> more = greater_equal(x = least, y = fp32(0));
        } -> (more)
        (tensor<fp32, [3]> last) { tensor<fp32, [3]> next = abs(x = last); } -> (next);
} -> (logits);
"""


def save_photo_model(ct, path, function, metadata=(), **options):
    mb = ct.converters.mil.Builder
    program = mb.program([mb.TensorSpec((1, 3, 32, 32))])(function)
    image = ct.ImageType("x", (1, 3, 32, 32), scale=1 / 255)
    model = ct.convert(program, inputs=[image], compute_precision=ct.precision.FLOAT32, **options)
    model.user_defined_metadata.update(metadata)
    model.save(str(path))


@pytest.fixture(scope="module")
def folder(ct, mb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("items")
    rng = np.random.default_rng(0)

    def project(x, width, name):
        weight = rng.normal(size=(width, 3 * 32 * 32)).astype(np.float32) / 30
        return mb.linear(x=mb.reshape(x=x, shape=(1, -1)), weight=weight, name=name)

    def boxes(x):
        scale = np.float32([32, 32, 16, 16, 1, 1]).reshape(6, 1)
        return mb.mul(x=mb.reshape(x=mb.sigmoid(x=project(x, 6 * 21, "raw")), shape=(1, 6, 21)), y=scale)

    classes = ct.ClassifierConfig([f"class {n}" for n in range(30)])
    save_photo_model(ct, folder / "resnet.mlpackage", lambda x: project(x, 30, "y"), classifier_config=classes)
    save_photo_model(ct, folder / "unnamed.mlpackage", lambda x: project(x, 3, "var_7"))
    metadata = {"task": "detect", "stride": "32", "imgsz": "[32, 32]", "names": "{0: 'cat', 1: 'dog'}"}
    save_photo_model(ct, folder / "yolo.mlpackage", boxes, metadata)
    write_encoder(folder / "reviews", id2label=dict(enumerate(["contradiction", "neutral", "entailment"])))
    write_encoder(folder / "vectors", "embedding")
    # Its base64 is too long for an argument of a command.
    pixels = np.kron(rng.integers(0, 200, (3, 5, 3)), np.ones((200, 200, 1))) + rng.integers(0, 56, (600, 1000, 3))
    Image.fromarray(pixels.astype(np.uint8)).save(folder / "cat.jpg")
    Image.fromarray(pixels[::50, ::50].astype(np.uint8)).save(folder / "small.png")
    (folder / "review.txt").write_text(TEXT + "\n", "utf-8-sig", newline="\r\n")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    photos = [f"{name}={name}.mlpackage" for name in ("resnet", "unnamed", "yolo")]
    with Server(*photos, "reviews=reviews", "vectors=vectors", cwd=folder) as server:
        yield server


def shell(command, server, folder):
    command = command.replace("localhost:8000", server.address)
    done = subprocess.run(
        ["bash", "-c", command], cwd=folder, capture_output=True, check=True, env={"PATH": "/usr/bin"}
    )
    return json.loads(done.stdout)


@pytest.fixture
def curl(server, folder):
    return lambda route, options, feed="true": shell(
        f"{feed} | curl 'localhost:8000/v1/models/{route}' {options}", server, folder
    )


@pytest.fixture
def row(folder):
    """The command's row, without the keys that name the item."""

    def row(*arguments):
        fields = json.loads(run(MILRUN, *arguments, "--json", cwd=folder).splitlines()[-1])
        kept = {"label", "score", "scores", "width", "height", "detections", "tokens", "embedding"}
        return {key: value for key, value in fields.items() if key in kept}

    return row


def test_the_commands_of_the_manual(folder, row):
    start, commands = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/serve.md").read_text(), re.MULTILINE | re.DOTALL)
    with Server(*start.split()[2:], cwd=folder) as server:
        answers = [shell(command, server, folder) for command in commands.splitlines()]
    photo = row("classify", "resnet.mlpackage", "cat.jpg")
    boxes = row("detect", "yolo.mlpackage", "cat.jpg", "--min-score", "0.5")
    assert len(photo["scores"]) == 5
    assert boxes["detections"]
    assert answers == [
        photo,
        row("classify", "resnet.mlpackage", "cat.jpg", "--top", "2"),
        photo,
        photo,
        boxes,
        row("classify", "reviews", "A good film"),
        row("classify", "reviews", "--pair", "A good film", "A bad film"),
    ]


def test_each_way_to_send_a_photo(curl, row):
    expected = row("classify", "resnet.mlpackage", "small.png")
    for options, feed in [
        ("--data-binary @small.png -H 'Content-Type: image/jpeg'", "true"),
        ("--data-binary @small.png -H 'Expect: 100-continue' --expect100-timeout 600", "true"),
        ("-T - -X POST", "cat small.png"),
        ("--data-binary @- -H 'Content-Encoding: gzip'", "gzip <small.png"),
        ("-F image=@small.png", "true"),
        ("-F 'photo=<-'", "base64 small.png"),
        ("--data-urlencode file@small.png", "true"),
        ("--data-urlencode image@-", "base64 small.png"),
        ('-d "image=$(base64 small.png)"', "true"),
        ('-d "image=data:image/png;base64,$(base64 -w0 small.png)"', "true"),
        ("-d @-", "base64 small.png"),
        ("-d @-", "basenc --base64url small.png | tr -d ="),
        ('-d "data:image/png;base64,$(base64 small.png)"', "true"),
        ('''-d "{\\"file\\": \\"data:image/png;base64,$(base64 small.png)\\", \\"top\\": null}"''', "true"),
    ]:
        assert curl("resnet/classify", options, feed) == expected, options


def test_each_way_to_send_a_text(curl, row):
    expected = row("classify", "reviews", TEXT)
    encoded = base64.b64encode(TEXT.encode()).decode()
    for options in [
        f"-d '{TEXT}'",
        f"-d 'text={TEXT}'",
        f"--data-urlencode 'text={TEXT}'",
        f"-G -X POST --data-urlencode 'text={TEXT}'",
        f"-F 'text={TEXT}'",
        "-F file=@review.txt",
        "--data-binary @review.txt",
        "-T review.txt",
        f"-d '{json.dumps({'text': TEXT})}'",
        f"--json '{json.dumps({'file': encoded})}'",
        f"--json '{json.dumps({'file': 'data:text/plain;base64,' + encoded})}'",
        f"-F 'file=\"data:;base64,{encoded}\"'",
        f"-d 'data:text/plain;charset=utf-8;base64,{encoded}'",
    ]:
        assert curl("reviews/classify", options) == expected, options
    for text in ("text=A+cat", '{"text": "cat"}'):
        plain = curl("reviews/classify", f"-H 'Content-Type: text/plain' -d '{text}'")
        assert plain == row("classify", "reviews", text)
    for text in ("1 + cat = 100%25 & A", "{cat}", "[cat]"):
        assert curl("vectors/embed", f"-d '{text}'") == row("embed", "vectors", text)


def test_the_field_for_a_text_is_never_decoded(curl, row):
    text = "data:;base64,Y2F0"
    expected = row("classify", "reviews", text)
    assert expected != row("classify", "reviews", "cat")
    for options in (f"--json '{json.dumps({'text': text})}'", f"--form-string 'text={text}'", f"-d 'text={text}'"):
        assert curl("reviews/classify", options) == expected, options


def test_a_browser_s_form_has_blank_fields_and_checkboxes(curl, row):
    blanks = "-F file=@/dev/null -F text=cat -F text_pair= -F top= -F hypothesis="
    plain = row("classify", "reviews", "cat")
    assert curl("reviews/classify", f"{blanks} -F labels=") == plain
    assert curl("reviews/classify", "-d 'text=cat&text_pair=&multi_label=false'") == plain
    ticked = curl("reviews/classify", f"{blanks} -F labels=good,bad -F multi_label=on")
    assert ticked == row("classify", "reviews", "cat", "--labels", "good,bad", "--multi-label")
    photo = curl("yolo/detect", "-F file=@cat.jpg -F min_score= -F scaling= -F only=")
    assert photo == row("detect", "yolo.mlpackage", "cat.jpg")


def test_options(curl, row):
    scaled = [curl(f"resnet/classify?scaling={kind}", "-T cat.jpg") for kind in ("stretch", "crop", "fit")]
    assert scaled == [
        row("classify", "resnet.mlpackage", "cat.jpg", "--scaling", k) for k in ("stretch", "crop", "fit")
    ]
    assert len({answer["score"] for answer in scaled}) == 3
    assert curl("yolo/detect", "-F file=@cat.jpg -F max-detections=2 -F scaling=crop -F class_agnostic=true") == row(
        "detect", "yolo.mlpackage", "cat.jpg", "--max-detections", "2", "--scaling", "crop", "--class-agnostic"
    )
    expected = row("classify", "reviews", "cat", "--labels", r"good,bad\,film", "--hypothesis", "A {}", "--multi-label")
    fields = {"text": "cat", "labels": ["good", "bad,film"], "hypothesis": "A {}", "multi_label": True}
    assert curl("reviews/classify", f"--json '{json.dumps(fields)}'") == expected
    assert curl("reviews/classify?labels=good,bad%5C,film&hypothesis=A+%7B%7D&multi_label=true", "-d cat") == expected
    assert len(curl("reviews/classify?top=1", "-d cat")["scores"]) == 1


def test_a_model_has_each_route_that_its_commands_take(curl, row, server):
    for command in ("classify", "embed"):
        assert curl(f"unnamed/{command}", "-T cat.jpg") == row(command, "unnamed.mlpackage", "cat.jpg")
    body = {"inputs": [tensor("x", [0] * 3072, [1, 3, 32, 32])]}
    assert server.post("/v2/models/unnamed/infer", body)[1]["outputs"][0]["data"] == [0, 0, 0]
    assert server.metric("milrun_requests_total", route="embed", model="unnamed", code="200") == 1


def test_kserve_takes_a_scaling(server, folder):
    photo, model = (folder / "cat.jpg").read_bytes(), milrun.Model(folder / "unnamed.mlpackage")
    image = {"name": "x", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 4 + len(photo)}}
    for scaling in ("stretch", "crop", "fit", "zoom"):
        head = json.dumps({"inputs": [image], "parameters": {"scaling": scaling}}).encode()
        body = head + struct.pack("<I", len(photo)) + photo
        status, answer = server.post("/v2/models/unnamed/infer", body, {"Inference-Header-Content-Length": len(head)})
        assert status == (400 if scaling == "zoom" else 200)
        if status == 200:
            expected = model.with_bound_inputs({"x": photo}, scaling=scaling).predict({})["var_7"][0]
            np.testing.assert_allclose(answer["outputs"][0]["data"], expected, atol=1e-5)


def test_the_tasks_of_a_model_share_its_weights(folder):
    def mappings(model):
        with Server(f"m={model}", cwd=folder) as server, open(f"/proc/{server.process.pid}/maps") as maps:  # noqa: PTH123
            return maps.read().count("weight.bin")

    assert mappings("unnamed.mlpackage") == mappings("resnet.mlpackage") == 1


def test_options_of_the_server(folder, row):
    models = ["a=unnamed.mlpackage", "b=reviews/text.mlmodelc"]
    with Server(
        *models, "--classes", "a=x,y,z", "--scaling", "a=fit", "--tokenizer", "b=reviews", cwd=folder
    ) as server:
        expected = row("classify", "unnamed.mlpackage", "cat.jpg", "--classes", "x,y,z", "--scaling", "fit")
        assert server.post("/v1/models/a/classify", (folder / "cat.jpg").read_bytes()) == (200, expected)
        assert server.post("/v1/models/b/classify", b"cat") == (200, row("classify", "reviews", "cat"))
    for option, value, message in [("--classes", "a=x,y", "has 3 classes"), ("--scaling", "b=fit", "does not apply")]:
        assert message in run(MILRUN, "serve", *models, option, value, "--port", "0", cwd=folder, status=1)


@pytest.mark.parametrize(
    ("route", "options", "message"),
    [
        ("resnet/classify", "-d @cat.jpg", "--data-binary"),
        ("resnet/classify", "-d @small.png", "--data-binary"),
        ("resnet/classify", "-d cat.jpg", "opens no path or URL"),
        ("resnet/classify", "-F file=cat.jpg", "opens no path or URL"),
        ("resnet/classify", "-d image=http://localhost:8000/metrics", "opens no path or URL"),
        ("resnet/classify", "-X POST", "has no photo"),
        ("resnet/classify", "-F file=@cat.jpg -F image=@small.png", "more than one photo"),
        ("resnet/classify", "-F upload=@cat.jpg", "no field 'upload'"),
        ("resnet/classify?top_k=3", "-T small.png", "'top'.*no field 'top_k'"),
        ("resnet/classify?top=0", "-T small.png", "'top' must be from 1"),
        ("resnet/classify?top=1.5", "-T small.png", "'top' must be a whole number"),
        ("resnet/classify?top=1", "-F file=@small.png -F top=2", "'top' more than once"),
        ("resnet/classify?scaling=zoom", "-T small.png", "'scaling' must be one of"),
        ("resnet/classify", """--json '{"image": {"url": "x"}}'""", "'image' must hold strings"),
        ("resnet/detect", "-T small.png", "cannot detect; it can 'classify'"),
        ("yolo/detect?min_score=nan", "-T small.png", "'min_score' must be from 0 to 1"),
        ("vectors/classify", "-d cat", "cannot classify; it can 'embed'"),
        ("reviews/classify", "-T cat.jpg", "takes a text.*is a photo"),
        ("reviews/classify", "-d $'caf\\xe9'", "UTF-8"),
        ("reviews/classify", "-d 'E=mc2 is good'", "no field 'E'.*text/plain"),
        ("reviews/classify", "-d 'A cat' -d top=1", "no field 'A cat'"),
        ("reviews/classify", "-d 'text=C++ is good'", "may or may not be URL encoding"),
        ("reviews/classify", "--data-urlencode 'A good film'", "may or may not be URL encoding"),
        ("reviews/classify", """-d "{'text': 'cat'}" """, "JSON.*text/plain"),
        ("reviews/classify", """--json '{"text": ["cat", "film"]}'""", "more than one text"),
        ("reviews/classify", """--json '{"file": "A cat!"}'""", "not valid base64"),
        ("reviews/classify", """--json '{"text": "cat", "labels": []}'""", "'labels' is empty"),
        ("reviews/classify?multi_label=true", "-d cat", "'multi_label' needs 'labels'"),
        ("reviews/classify?labels=good&text_pair=cat", "-d cat", "'text_pair' does not go with 'labels'"),
        ("reviews/classify", f"-d '{'cat ' * 20}'", "tokens"),
    ],
)
def test_a_doubtful_request_gets_a_message(curl, route, options, message):
    error = curl(route, options)["error"]
    assert error["type"] == "invalid_request_error"
    assert re.search(message, error["message"]), error


def test_an_error_gives_the_model_s_name_and_not_its_path(folder, tmp_path):
    write_encoder(tmp_path, id2label=dict(enumerate("abc")))
    with Server(f"boxes={folder}/yolo.mlpackage", f"letters={tmp_path}") as server:
        answer = server.post("/v1/models/boxes/detect?only=kat", (folder / "small.png").read_bytes())[1]
        assert answer["error"]["message"].startswith("boxes has no class 'kat'")
        message = server.post("/v1/models/letters/classify?labels=good,bad", b"cat")[1]["error"]["message"]
        assert ("letters" in message, str(tmp_path) in message) == (True, False), message


def test_a_call_that_does_not_end_is_stopped(folder, tmp_path):
    write_program(tmp_path, ENDLESS_CLASSIFIER)
    (tmp_path / "metadata.json").write_text('[{"inputSchema": [{"name": "x", "colorspace": "RGB"}]}]')
    with Server(f"m={tmp_path}", "--timeout", "0.2") as server:
        assert server.post("/v1/models/m/classify", (folder / "small.png").read_bytes())[0] == 408


def test_the_guards_apply(folder):
    photo, key = (folder / "small.png").read_bytes(), {"Authorization": "Bearer k"}
    header = b"IHDR" + struct.pack(">II", 10000, 10000) + photo[24:29]
    huge = photo[:12] + header + struct.pack(">I", zlib.crc32(header)) + photo[33:]
    models = [f"a={folder}/resnet.mlpackage", f"b={folder}/vectors", f"c={folder}/reviews"]
    with Server(*models, "--api-key", "k", "--max-body", "2MB") as server:
        path = "/v1/models/a/classify"
        assert server.post(path, photo)[0] == 401
        assert server.post(path, photo, key)[0] == 200
        assert server.request("GET", path, headers=key)[0] == 405
        assert [server.post(f"/v1/models/{rest}", photo, key)[0] for rest in ("z/classify", "a/draw")] == [404, 404]
        assert server.post(path, gzip.compress(bytes(3 << 20)), key | {"Content-Encoding": "gzip"})[0] == 413
        with server.connect(raw_post(path, bytes(3 << 20), "Authorization: Bearer k")[:200]) as connection:
            assert read_answer(connection)[0] == 413
        for route, body, message in [
            (path, huge, "10000x10000"),
            (path, photo[:60], "PNG"),
            ("/v1/models/b/embed", b"a" * (2**20 + 1), "the limit is"),
            ("/v1/models/b/embed", b"cat " * 99, "tokens"),
            ("/v1/models/c/classify?labels=a&hypothesis=" + "{}" * 501, b"cat", "more than 1000 bytes"),
        ]:
            status, answer = server.post(route, body, key)
            assert (status, message in str(answer), str(folder) in str(answer)) == (400, True, False), answer
