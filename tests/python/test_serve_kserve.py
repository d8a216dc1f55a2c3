"""The Open Inference Protocol, through NVIDIA's own client."""

import io
import json
import struct

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

import milrun
from serving import Server, inputs, tensor
from support import COUNTER, DOUBLE, write_program

X = np.arange(6).reshape(2, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)

OTHER_FUNCTIONS = """
func pick<ios18>(tensor<int32, [?]> at) [FlexibleShapeInformation = tuple<int32>((
        ("DefaultShapes", {{"at", [2]}}), ("RangeDims", {{"at", [[1, 4]]}})))] {
    tensor<fp16, [3]> table = const()[val = tensor<fp16, [3]>([0.1, 2, 3])];
    tensor<fp16, [?]> values = gather(x = table, indices = at, axis = int32(0), validate_indices = bool(true));
    tensor<bool, [?]> large = greater(x = at, y = int32(1));
} -> (values, large);
func negate<ios18>(tensor<int32, [2]> x) {
    tensor<int32, [2]> y = sub(x = int32(0), y = x);
} -> (y);
"""

PEEK = """
func peek<ios18>(state<tensor<fp16, [2]>> total, tensor<fp16, [2]> x) {
    tensor<fp16, [2]> kept = read_state(input = total);
    tensor<fp16, [2]> after = mul(x = kept, y = x);
} -> (after);
func both<ios18>(state<tensor<fp16, [2]>> total, state<tensor<fp16, [2]>> sum, tensor<fp16, [2]> x) {
    tensor<fp16, [2]> kept = read_state(input = total);
    tensor<fp16, [2]> before = read_state(input = sum);
    tensor<fp16, [2]> after = add(x = kept, y = before);
    write_state(data = after, input = sum);
} -> (after);
func apart<ios18>(state<tensor<fp16, [2]>> own, tensor<fp16, [2]> x) {
    tensor<fp16, [2]> before = read_state(input = own);
    tensor<fp16, [2]> after = sub(x = before, y = x);
    write_state(data = after, input = own);
} -> (after);
func across<ios18>(state<tensor<fp16, [2]>> total, state<tensor<fp16, [2]>> own, tensor<fp16, [2]> x) {
    tensor<fp16, [2]> kept = read_state(input = total);
    tensor<fp16, [2]> other = read_state(input = own);
    tensor<fp16, [2]> after = mul(x = kept, y = other);
    write_state(data = after, input = total);
} -> (after);
func plain<ios18>(tensor<fp16, [2]> x) {
    tensor<fp16, [2]> after = relu(x = x);
} -> (after);
"""


@pytest.fixture(scope="module")
def server(ct, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    mb = ct.converters.mil.Builder
    for name, labels in {"colors": ["red", "green", "blue"], "numbers": [7, 2**53 + 1, -9]}.items():
        program = mb.program([mb.TensorSpec((1, 3, 4, 6))], opset_version=ct.target.iOS17)
        ct.convert(
            program(lambda x: mb.reduce_max(x=x, axes=[2, 3])),
            inputs=[ct.ImageType("x", (1, 3, 4, 6))],
            classifier_config=ct.ClassifierConfig(labels, predicted_feature_name="best"),
            minimum_deployment_target=ct.target.iOS17,
        ).save(folder / f"{name}.mlpackage")
    with Server(
        f"double={write_program(folder, DOUBLE + OTHER_FUNCTIONS)}",
        f"counter={write_program(tmp_path_factory.mktemp('counter'), COUNTER + PEEK)}",
        f"colors={folder}/colors.mlpackage",
        f"numbers={folder}/numbers.mlpackage",
    ) as server:
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address, concurrency=4) as client:
        yield client


def refusal(call, *arguments, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    return int(caught.value.status()), caught.value.message()


def picture(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return np.array([file.getvalue()], object)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("double")
    assert client.is_model_ready("double", "pick")
    assert not client.is_model_ready("triple")
    assert not client.is_model_ready("double", "2")
    assert client.get_server_metadata()["version"] == milrun.__version__
    assert {"binary_tensor_data", "sequence(string_id)"} < set(client.get_server_metadata()["extensions"])
    assert client.get_model_metadata("double", "pick") == {
        "name": "double",
        "versions": ["main", "pick", "negate"],
        "platform": "coreml_mlprogram",
        "inputs": [{"name": "at", "datatype": "INT32", "shape": [-1]}],
        "outputs": [
            {"name": "values", "datatype": "FP16", "shape": [-1]},
            {"name": "large", "datatype": "BOOL", "shape": [-1]},
        ],
    }
    assert client.get_model_config("double")["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [2, 3]}]
    assert {"name": "counter", "version": "peek", "state": "READY"} in client.get_model_repository_index()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "?"])
def test_inputs_are_converted(client, dtype, binary):
    x = X.astype(dtype)
    result = client.infer("double", inputs(binary, x=x), outputs=[triton.InferRequestedOutput("y", binary)])
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * x.astype("f4"), strict=True)


def test_bfloat16(client):
    x = (X / 8).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(client.infer("double", inputs(x=x)).as_numpy("y"), X / 4)


def test_json_keeps_every_bit(client, server):
    x = np.array([[np.nan, np.inf, -np.inf], [-0.0, 1 / 3, 1e-42]], "f4")
    y = client.infer("double", inputs(False, x=x), outputs=[triton.InferRequestedOutput("y", False)]).as_numpy("y")
    assert y.tobytes() == (x + x).tobytes()
    body = {"id": 'NaN "\\', "inputs": [tensor("x", [[1, "NaN", 3], [4, 5, -np.inf]], [2, 3])]}
    status, answer = server.request("POST", "/v2/models/double/infer", json.dumps(body))
    answer = json.loads(answer, parse_constant=pytest.fail)
    assert (status, answer["id"], answer["outputs"][0]["data"]) == (200, body["id"], [2, "NaN", 6, 8, 10, "-Infinity"])


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compression(client, coding):
    options = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    np.testing.assert_array_equal(client.infer("double", inputs(x=X), "1", **options).as_numpy("y"), 2 * X)


def test_requests_at_once(client):
    pending = [client.async_infer("double", inputs(x=X + i), request_id=str(i)) for i in range(12)]
    for i, result in enumerate(request.get_result() for request in pending):
        assert result.get_response()["id"] == str(i)
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * (X + i))


def test_another_function_with_flexible_shapes(client):
    outputs = [triton.InferRequestedOutput("large", True), triton.InferRequestedOutput("values", False)]
    for at in (np.array([2]), np.array([0, 2, 1, 0])):
        result = client.infer("double", inputs(at=at), "pick", outputs)
        assert [output["name"] for output in result.get_response()["outputs"]] == ["large", "values"]
        np.testing.assert_array_equal(result.as_numpy("values"), np.array([0.1, 2, 3], "f2")[at], strict=True)
        np.testing.assert_array_equal(result.as_numpy("large"), at > 1, strict=True)


@pytest.mark.parametrize("binary", [True, False])
def test_a_classifier_of_images(client, binary):
    pixels = PIXELS // np.array([4, 1, 2], np.uint8)
    red, green, blue = pixels.max((0, 1)).tolist()
    outputs = [triton.InferRequestedOutput("best", binary), triton.InferRequestedOutput("best_probs", binary, 2)]
    for x in (pixels.transpose(2, 0, 1)[None], picture(pixels)):
        result = client.infer("colors", inputs(x=x), outputs=outputs)
        assert result.as_numpy("best").astype(str).tolist() == ["green"]
        assert result.as_numpy("best_probs").astype(str).tolist() == [f"{green}:1:green", f"{blue}:2:blue"]
        result = client.infer("numbers", inputs(x=x))
        assert client.infer("numbers", inputs(x=x), outputs=outputs).as_numpy("best").tolist() == [2**53 + 1]
        assert result.as_numpy("best_probs").ravel().tolist() == [red, green, blue]


def test_classes_of_each_row(client):
    result = client.infer("double", inputs(x=X * [[1], [-1]]), outputs=[triton.InferRequestedOutput("y", True, 9)])
    assert result.as_numpy("y").tolist() == [[b"4:2", b"2:1", b"0:0"], [b"-6:0", b"-8:1", b"-10:2"]]
    close = inputs(x=-np.array([2**24, 2**24 + 1]))
    result = client.infer("double", close, "negate", [triton.InferRequestedOutput("y", True, 1)])
    assert result.as_numpy("y").tolist() == [b"16777217:1"]


def test_a_raw_request(server):
    def post(model, array):
        headers = {"Inference-Header-Content-Length": 0}
        return server.request("POST", f"/v2/models/{model}/infer", array.tobytes(), headers)

    assert post("double", X.astype("f4"))[1].endswith(b"24}}]}" + (2 * X).astype("f4").tobytes())
    assert post("double/versions/pick", np.array([2, 1, 2], "i4"))[1].endswith(struct.pack("<3e3?", 3, 2, 3, 1, 0, 1))
    for model, array, cause in [
        ("double", X.astype("f8"), b"takes 24 bytes"),
        ("double/versions/pick", np.zeros(5, "u1"), b"takes 4 bytes"),
        ("counter", np.zeros(2, "f2"), b"one input"),
    ]:
        status, answer = post(model, array)
        assert (status, cause in answer) == (400, True), answer


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_a_transparent_image_is_laid_on_white(client, kind):
    pixels = np.zeros((4, 6, 4), np.uint8)
    pixels[:, 0] = [0, 0, 100, 255]
    scores = client.infer("colors", inputs(x=picture(pixels, kind))).as_numpy("best_probs")
    assert scores.ravel().tolist() == [255, 255, 255]


def test_images_that_do_not_fit(client):
    large = inputs(x=picture(np.full((10, 20, 3), [0, 0, 255], np.uint8), "JPEG"))
    assert "the image is 20x10, and the model takes 6x4" in refusal(client.infer, "colors", large)[1]
    assert client.infer("colors", large, parameters={"resize": True}).as_numpy("best").tolist() == [b"blue"]
    jpeg = picture(PIXELS, "JPEG")[0]
    huge = jpeg.replace(b"\x08" + struct.pack(">HH", 4, 6), b"\x08" + struct.pack(">HH", 9000, 9000))
    for file, cause in ((huge, "cannot be 9000x9000"), (picture(PIXELS)[0][:60], "damaged"), (b"cat.png", "not a PNG")):
        status, message = refusal(client.infer, "colors", inputs(x=np.array([file], object)))
        assert (status, cause in message) == (400, True), message


def test_sequences(client, server):
    def step(sequence, x, times=1, **flags):
        arrays = inputs(x=np.array(x, "f4"), times=np.array([times]))
        return client.infer("counter", arrays, sequence_id=sequence, **flags).as_numpy("after").tolist()

    assert step(2**64 - 1, [1, 2], sequence_start=True) == [1, 2]
    assert step("other", [10, 10], sequence_start=True) == [10, 10]
    assert step(2**64 - 1, [1, 1], 3) == [4, 5]
    peeked = client.infer("counter", inputs(x=np.array([2, 2])), "peek", sequence_id="other")
    assert peeked.as_numpy("after").tolist() == [20, 20]
    for flags in ({}, {"sequence_start": True}, {"sequence_end": True}):
        assert refusal(step, "other", [1, 2, 3], **flags)[0] == 400
    assert refusal(step, "never", [1, 2, 3], sequence_start=True)[0] == 400
    assert server.metric("milrun_sequences") == 2
    assert step("other", [1, 1], sequence_end=True) == [11, 11]
    assert "there is no sequence" in refusal(step, "other", [1, 1])[1]
    assert step(2**64 - 1, [7, 7], sequence_start=True, sequence_end=True) == [7, 7]
    assert server.metric("milrun_sequences") == 0
    assert "needs a 'sequence_id'" in refusal(step, 0, [1, 1])[1]


def test_functions_with_other_states_or_none_share_a_sequence(client, server):
    def step(function, **flags):
        arrays = inputs(x=np.array([1, 2]), **({"times": np.array([1])} if function == "main" else {}))
        return client.infer("counter", arrays, function, sequence_id=5, **flags).as_numpy("after").tolist()

    assert step("main", sequence_start=True) == [1, 2]
    assert [step("both"), step("both"), step("plain"), step("main")] == [[1, 2], [2, 4], [1, 2], [2, 4]]
    assert [step("apart"), step("apart"), step("across"), step("main")] == [[-1, -2], [-2, -4], [-4, -16], [-3, -14]]
    step("plain", sequence_start=True)
    assert [step("apart"), step("main")] == [[-1, -2], [1, 2]]
    step("plain", sequence_end=True)
    assert server.metric("milrun_sequences") == 0


def test_errors_reach_the_client(client):
    def infer(model="double", version="", outputs=None, **arrays):
        return refusal(client.infer, model, inputs(**arrays), version, outputs)

    assert infer(x=X.T) == (400, "double: input 'x' has shape [3, 2]; the model takes [2, 3]")
    assert infer() == (400, "input 'x' is missing")
    assert infer(z=X) == (400, "the inputs are 'x'; there is no input 'z'")
    assert infer(x=X, outputs=[triton.InferRequestedOutput("z")]) == (
        400,
        "the outputs are 'y'; there is no output 'z'",
    )
    assert infer(x=np.array([b"text"], object)) == (400, "input 'x': only an image input takes BYTES")
    assert infer(version="pick", at=np.array([0.5])) == (
        400,
        "double: input 'at': element 0 is 0.5, which int32 cannot hold",
    )
    status, message = infer(version="pick", at=np.array([3]))
    assert (status, message.startswith("double"), "/" in message) == (400, True, False), message
    # The answer comes while the client is still sending.
    assert infer("triple", x=np.zeros(8 << 20, "u1"))[0] == 404
    assert infer(version="2", x=X)[0] == 404
    shared = [triton.InferInput("x", [2, 3], "FP32").set_shared_memory("region", 24)]
    assert "no shared memory" in refusal(client.infer, "double", shared)[1]
    assert refusal(client.load_model, "double")[0] == 404
    np.testing.assert_array_equal(client.infer("double", inputs(x=X)).as_numpy("y"), 2 * X)


def binary_x(size, shape=(2, 3)):
    return {"name": "x", "datatype": "FP32", "shape": shape, "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("body", "extra", "cause"),
    [
        ("", 0, "not valid JSON"),
        ('{"inputs": [', 0, "not valid JSON"),
        ('{"inputs": []} {}', 0, "not valid JSON"),
        ('{"inputs": []}\0', 0, "not valid JSON"),
        ("[]", 0, "must be a JSON object"),
        pytest.param("[" * 100_000, 0, "nested", id="deep"),
        pytest.param({"inputs": [{}] * 200_000}, 0, "more than 100000", id="many"),
        ({}, 0, "'inputs' is missing"),
        ({"inputs": {}}, 0, "expected an array in 'inputs'"),
        ({"inputs": [1]}, 0, "expected an object in 'inputs'"),
        ({"inputs": [tensor("x", [1], [2, 3])]}, 0, "has 6 elements, and 'data' has 1"),
        ({"inputs": [tensor("x", [1], [-1])]}, 0, "whole number"),
        ({"inputs": [tensor("x", [1], [2**31 - 1] * 4)]}, 0, "too large"),
        ({"inputs": [tensor("x", [1], [1] * 9)]}, 0, "dimensions"),
        ({"inputs": [tensor("x", [None])]}, 0, "only numbers"),
        ({"inputs": [tensor("x", [{"a": 1}])]}, 0, "only numbers"),
        ({"inputs": [tensor("x", 1, [])]}, 0, "expected an array in 'data'"),
        ({"inputs": [tensor("x", [300], datatype="UINT8")]}, 0, "uint8 cannot hold"),
        ({"inputs": [tensor("x", [1], datatype="float")]}, 0, "no datatype 'float'"),
        ({"inputs": [tensor("x", [1])] * 2}, 0, "twice"),
        ({"inputs": [binary_x(24)]}, 23, "23 bytes are left"),
        ({"inputs": [binary_x(24)]}, 25, "belong to no input"),
        ({"inputs": [binary_x(20)]}, 20, "takes 24 bytes"),
        ({"inputs": [binary_x(0, [2**30, 2**30, 4])]}, 0, "too large"),
        ({"inputs": [binary_x(24) | {"data": [0] * 6}]}, 24, "either"),
    ],
)
def test_malformed_bodies(server, body, extra, cause):
    text = body if isinstance(body, str) else json.dumps(body)
    headers = {"Inference-Header-Content-Length": len(text)}
    status, answer = server.post("/v2/models/double/infer", text.encode() + bytes(extra), headers)
    assert (status, cause in answer["error"]) == (400, True), answer


@pytest.mark.parametrize("length", ["3", "-1", "2x", str(2**64)])
def test_a_false_length_of_the_json(server, length):
    status, answer = server.post("/v2/models/double/infer", b"{}", {"Inference-Header-Content-Length": length})
    assert (status, answer) == (
        400,
        {"error": f"Inference-Header-Content-Length is '{length}', and the body has 2 bytes"},
    )


def test_damaged_requests_get_an_answer_or_a_refusal(server):
    random = np.random.default_rng(0)
    text = json.dumps({"inputs": [binary_x(24)], "outputs": [{"name": "y", "parameters": {"classification": 1}}]})
    statuses = set()
    for _ in range(300):
        body = bytearray(text.encode() + bytes(24))
        body[random.integers(len(body))] = random.choice(list(b'019-e.,:[]{}"\\\xff'))
        statuses.add(server.post("/v2/models/double/infer", body, {"Inference-Header-Content-Length": len(text)})[0])
    assert statuses == {200, 400}
