"""milrun.ray, on a cluster of two nodes that this file starts on loopback."""

import ipaddress
import os
import signal
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import milrun
from serving import wait_until
from support import COUNTER, write_program
from whisper_bundles import RATE, random_weights, write_random_bundle, write_wav

pytestmark = pytest.mark.ray

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray then takes 127.0.0.1 for its address, instead of asking for a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    # Idle workers would only slow the start.
    "RAY_enable_worker_prestart": "0",
}
# With a TPU, Ray would ask the cloud about it. A "place" a node puts the two workers on different nodes.
NODE = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "resources": {"TPU": 0, "place": 1}}
ONE_A_NODE = {"workers": 2, "resources": {"place": 1}}


@pytest.fixture(scope="module")
def cluster():
    # The paths of Ray's sockets must be short.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(module).parent) for module in (Path(milrun.__file__).parent, __file__)]
        for name, value in (ENVIRONMENT | {"RAY_TMPDIR": folder, "WATCH_FOLDER": folder}).items():
            patch.setenv(name, value)
        patch.setenv("PYTHONPATH", os.pathsep.join(paths))
        import ray
        from ray.cluster_utils import Cluster

        import milrun.ray as stages

        # Even with the dashboard and usage statistics off, Ray starts this process, which asks which cloud it is on.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
        nodes = Cluster(enable_token_auth=False)
        try:
            for _ in range(2):
                nodes.add_node(**NODE, include_dashboard=False, no_monitor=True)
            ray.init(nodes.address, runtime_env={"worker_process_setup_hook": "ray_workers.watch"})
            yield SimpleNamespace(data=ray.data, stages=stages, folder=Path(folder))
        finally:
            ray.shutdown()
            nodes.shutdown()


def descendants():
    import psutil

    return psutil.Process().children(recursive=True)


def collect(cluster, dataset, kills):
    """The rows by their id. Checks that both nodes worked, and that each worker loaded the model once."""
    (log := cluster.folder / "log").write_text("")
    if kills:
        (cluster.folder / "hold").touch()
    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(dataset.take_all)
        if kills:
            wait_until(lambda: rows.done() or any(cluster.folder.glob("held-*")))
            assert not rows.done(), rows.exception()
            (held,) = cluster.folder.glob("held-*")
            held.unlink()
            victim = int(held.name.removeprefix("held-"))
            assert victim in [process.pid for process in descendants()]
            os.kill(victim, signal.SIGKILL)
        rows = sorted(rows.result(), key=lambda row: row["id"])
    events = [line.split() for line in log.read_text().splitlines()]
    loads = Counter(worker for event, worker, _ in events if event == "load")
    calls = [node for event, _, node in events if event == "call"]
    assert set(loads.values()) == {1}
    assert 2 <= len(loads) <= 2 + kills
    assert len(set(calls)) == 2
    assert len(calls) >= len(rows) + kills
    return rows


@pytest.mark.parametrize("kills", [False, True])
def test_predictions_are_those_of_one_process(cluster, ct, tmp_path, monkeypatch, kills):
    random = np.random.default_rng(0)
    mb = ct.converters.mil.Builder

    @mb.program([mb.TensorSpec((1, ct.converters.mil.mil.get_new_symbol(), 32))], opset_version=ct.target.iOS17)
    def program(x):
        rows = mb.gelu(x=mb.linear(x=x, weight=random.normal(size=(48, 32)).astype("f4")), name="rows")
        return rows, mb.reduce_mean(x=rows, axes=[1], name="mean")

    shape = ct.TensorType("x", (1, ct.RangeDim(1, 9), 32))
    monkeypatch.chdir(tmp_path)
    ct.convert(program, inputs=[shape], minimum_deployment_target=ct.target.iOS17).save("model.mlpackage")
    items = [{"id": i, "tokens": random.normal(size=(1 + i % 9, 32))} for i in range(200)]
    dataset = cluster.data.from_items(items, override_num_blocks=20)
    rows = collect(
        cluster, cluster.stages.predict(dataset, "model.mlpackage", columns={"x": "tokens"}, **ONE_A_NODE), kills
    )

    model = milrun.Model("model.mlpackage")
    for row, item in zip(rows, items, strict=True):
        for name, expected in (item | model.predict({"x": item["tokens"][None]})).items():
            np.testing.assert_array_equal(row[name], expected, strict=True)


@pytest.fixture(scope="module")
def bundle(ct, tmp_path_factory):
    return write_random_bundle(tmp_path_factory.mktemp("whisper"), random_weights(50))


@pytest.mark.parametrize("kills", [False, True])
def test_transcripts_are_those_of_one_process(cluster, bundle, tmp_path, kills):
    random = np.random.default_rng(0)
    sounds = [
        random.uniform(-0.5, 0.5, RATE + 500 * i) * np.sin(np.arange(RATE + 500 * i) / 99 / (i + 1)) for i in range(40)
    ]
    files = [write_wav(tmp_path / "sound.wav", sound).read_bytes() for sound in sounds]
    files[7], files[8] = b"not audio", None
    dataset = cluster.data.from_items(
        [{"id": i, "bytes": file} for i, file in enumerate(files)], override_num_blocks=10
    )
    stage = cluster.stages.transcribe(dataset, bundle, keep_going=True, timestamps="word", temperature=0, **ONE_A_NODE)
    rows = collect(cluster, stage, kills)

    transcriber = milrun.Transcriber(bundle)
    assert [row["id"] for row in rows if row["error"]] == [7, 8]
    assert len({row["text"] for row in rows}) > 5
    for row, file in zip(rows, files, strict=True):
        if row["error"]:
            continue
        expected = transcriber.transcribe(file, timestamps="word", temperature=0)
        assert (row["text"], row["duration"]) == (expected.text, expected.duration)
        assert row["language"] == (expected.language or "")
        assert [(s["start"], s["end"], s["text"], [w["end"] for w in s["words"]]) for s in row["segments"]] == [
            (s.start, s.end, s.text, [w.end for w in s.words]) for s in expected.segments
        ]


def test_each_row_has_its_own_state(cluster, tmp_path):
    dataset = cluster.data.from_items([{"x": [1, 2], "times": times} for times in (1, 2, 3)], override_num_blocks=1)
    rows = cluster.stages.predict(dataset, write_program(tmp_path, COUNTER)).take_all()
    assert [row["after"].tolist() for row in rows] == [[1, 2], [2, 4], [3, 6]]


@pytest.mark.parametrize("reader", ["read_images", "read_binary_files"])
def test_a_classifier_of_images(cluster, ct, tmp_path, reader):
    mb = ct.converters.mil.Builder
    colors = ["red", "lime", "blue"]
    program = mb.program([mb.TensorSpec((1, 3, 4, 6))])(lambda x: mb.reduce_mean(x=x, axes=[2, 3]))
    config = ct.ClassifierConfig(colors, predicted_feature_name="best")
    ct.convert(program, inputs=[ct.ImageType("x", (1, 3, 4, 6))], classifier_config=config).save(
        tmp_path / "m.mlpackage"
    )
    (folder := tmp_path / "images").mkdir()
    for color in colors:
        Image.new("RGB", (3 * len(color), 3), color).save(folder / f"{color}.png")
    dataset = getattr(cluster.data, reader)(str(folder), include_paths=True)
    columns = {"x": "image" if reader == "read_images" else "bytes"}
    rows = cluster.stages.predict(dataset, tmp_path / "m.mlpackage", columns=columns, resize=True, workers=1).take_all()
    assert {Path(row["path"]).stem: row["best"] for row in rows} == {color: color for color in colors}


def test_an_image_may_be_a_tensor_without_its_batch_axis(ct, tmp_path):
    from milrun.ray import _Predict

    mb = ct.converters.mil.Builder
    program = mb.program([mb.TensorSpec((1, 3, 5, 4))])(lambda x: mb.reduce_mean(x=x, axes=[2, 3], name="y"))
    ct.convert(program, inputs=[ct.ImageType("x", (1, 3, 5, 4))]).save(tmp_path / "m.mlpackage")
    stage = _Predict({"path": tmp_path / "m.mlpackage"}, {}, None)
    pixels = np.full((5, 4, 3), [10, 20, 30], np.uint8)
    for value in (pixels, pixels.transpose(2, 0, 1)):
        assert stage({"x": value})["y"].tolist() == [[10, 20, 30]]


def test_an_mlmodel_gets_paths_of_photos_with_a_scaling(cluster, ct, tmp_path):
    mb = ct.converters.mil.Builder
    program = mb.program([mb.TensorSpec((1, 3, 4, 4))])(lambda x: mb.reduce_mean(x=x, axes=[2, 3], name="y"))
    model = ct.convert(program, inputs=[ct.ImageType("x", (1, 3, 4, 4))])
    Image.new("RGB", (8, 4), (20, 40, 60)).save(tmp_path / "wide.png")
    dataset = cluster.data.from_items([{"x": str(tmp_path / "wide.png")}])
    (row,) = cluster.stages.predict(dataset, model, scaling="fit", workers=1).take_all()
    assert row["y"].tolist() == [[10, 20, 30]]


def test_faults_end_the_job_with_their_cause(cluster, bundle, tmp_path):
    model, stages = write_program(tmp_path, COUNTER), cluster.stages
    dataset = cluster.data.from_items([{"x": [1, 2], "times": 1, "after": 0, "bytes": b""}])
    for stage, cause in (
        (stages.predict(dataset, tmp_path / "absent.mlmodelc"), "absent.mlmodelc"),
        (stages.predict(dataset, model, columns={"x": "y"}), "there is no column 'y'"),
        (stages.predict(dataset, model), r"would replace the columns \['after'\]"),
        (stages.transcribe(dataset, bundle, language="Elvish", keep_going=True), "Elvish"),
    ):
        with pytest.raises(Exception, match=cause):
            stage.take_all()


def test_the_cluster_keeps_to_loopback(cluster):
    import psutil

    ours = {process.pid for process in descendants()}
    ends = [end.ip for link in psutil.net_connections() if link.pid in ours for end in (link.laddr, link.raddr) if end]
    assert ends
    assert all(ipaddress.ip_address(end.removeprefix("::ffff:")).is_loopback for end in ends), set(ends)
