"""Seeds for the targets that take a model. A seed is a dictionary of files, and the first is the one to open."""

import io
import itertools
import json
import re
import shutil
import zipfile
from pathlib import Path

import milrun
from random_programs import generate

from .briefs import FORMS, Brief, lines_of, op_lines

READERS = [
    "linear(x=f[2,32], weight=weight, bias=w[16])",
    "linear(x=f[19,32], weight=weight)",
    "matmul(x=f[7,16], y=weight)",
    "matmul(x=weight, y=f[32,5])",
    "gather(x=weight, indices=i[3], axis=0)",
    "add(x=f[32], y=weight)",
    "kernel = reshape(x=weight, shape=[16,8,4]); conv(x=f[1,8,9], weight=kernel)",
]
MOST_BYTES = 6000


def written_programs():
    return Path(__file__).with_name("control_flow.txt").read_text().split("\n\n")


def stored_briefs():
    for line, reader in itertools.product(lines_of("stored.txt"), READERS):
        before, _, last = line.rpartition("; ")
        yield Brief("; ".join(filter(None, [before, f"weight = {last}", reader])))


def weights(folder):
    for number, brief in enumerate(stored_briefs()):
        files = {"model.mil": brief.settled(folder), "weight.bin": bytes(brief.weights)}
        yield files | {"precision": ["auto", "auto", "int8", "fp16", "fp32"][number % 5]}


def run(folder):
    for line in op_lines():
        for text in dict.fromkeys(Brief(line, form).settled(folder) for form in FORMS):
            yield {"model.mil": text}
    for seed in weights(folder):
        del seed["weight.bin"]
        yield seed
    for text in written_programs():
        yield {"model.mil": text}
    for number, program in enumerate(map(generate, range(600))):
        if len(program.text()) < MOST_BYTES and len(program.weights) < 4 * MOST_BYTES:
            text = re.sub(r"\[\d+\]>\(\[", "[?]>([", program.text())
            yield {"model.mil": text, "precision": ["auto", "auto", "auto", "int8", "fp16"][number % 5]}


def mil(folder):
    briefs = [*map(Brief, op_lines()[::8]), *list(stored_briefs())[:: len(READERS)]]
    for text in [*written_programs(), *(brief.settled(folder) for brief in briefs)]:
        yield {"model.mil": text}


def converted(files, extension, folder):
    shutil.rmtree(folder / "source", ignore_errors=True)
    for name, contents in files.items():
        (path := folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    milrun.convert(folder / "source" / next(iter(files)), result := folder / f"result.{extension}", overwrite=True)
    paths = sorted(path for path in result.rglob("*") if path.is_file() and "analytics" not in path.parts)
    return {str(path.relative_to(result)): path.read_bytes() for path in paths}


def specification(text, folder, weights=b""):
    from coremltools.proto.Model_pb2 import Model

    files = converted({"model.mil": text, "weight.bin": weights}, "mlpackage", folder)
    return Model.FromString(files["Data/com.apple.CoreML/model.mlmodel"])


def image_model(folder):
    model = specification(Brief("relu(x=f[1,3,4,5])", "flexible").settled(folder), folder)
    image = model.description.input[0].type.imageType
    image.width, image.height, image.colorSpace = 5, 4, image.BGR
    image.imageSizeRange.widthRange.lowerBound, image.imageSizeRange.widthRange.upperBound = 2, 9
    image.imageSizeRange.heightRange.lowerBound, image.imageSizeRange.heightRange.upperBound = 1, -1
    model.description.metadata.userDefined["key"], model.description.metadata.author = "value", "seed"
    yield model
    model = type(model).FromString(model.SerializeToString())
    for width, height in (5, 4), (2, 3):
        model.description.input[0].type.imageType.enumeratedSizes.sizes.add(width=width, height=height)
    yield model


def pipeline_of(kind, stages, outputs):
    model = type(stages[0])(specificationVersion=stages[0].specificationVersion)
    (model.pipeline if kind == "pipeline" else getattr(model, kind).pipeline).models.extend(stages)
    model.description.input.extend(stages[0].description.input)
    model.description.output.extend(outputs)
    return model


def pipelines(folder):
    first = specification(Brief("a, b = split(x=f[3,6], axis=1, split_sizes=[2,4])").settled(folder), folder)
    last = type(first)(specificationVersion=3)
    last.description.input.extend(first.description.output)
    last.description.input.add(name="overlap").type.doubleType.SetInParent()
    for name, source in zip(("confidence", "coordinates"), first.description.output, strict=True):
        last.description.output.add(name=name, type=source.type)
    rules = last.nonMaximumSuppression
    rules.confidenceInputFeatureName, rules.coordinatesInputFeatureName = "a", "b"
    rules.confidenceOutputFeatureName, rules.coordinatesOutputFeatureName = "confidence", "coordinates"
    rules.iouThresholdInputFeatureName, rules.iouThreshold, rules.pickTop.perClass = "overlap", 0.5, True
    rules.stringClassLabels.vector.extend(["cat", "dog"])
    detector = pipeline_of("pipeline", [first, last], last.description.output)
    detector.description.input.append(last.description.input[2])
    yield from (last, detector, pipeline_of("pipeline", [detector], last.description.output))

    classifier = specification(written_programs()[-2], folder)
    model = pipeline_of("pipelineClassifier", [classifier], classifier.description.output)
    model.description.predictedFeatureName, model.description.predictedProbabilitiesName = "label", "scores"
    yield model


def described_models(folder):
    for text in written_programs():
        yield specification(re.sub("ios1[67]", "ios18", text), folder)
    yield from image_model(folder)
    yield from pipelines(folder)


def protobuf(folder):
    briefs = [*map(Brief, op_lines()[::12]), *list(stored_briefs())[:: 2 * len(READERS)]]
    models = list(described_models(folder))
    for brief in briefs:
        text = brief.settled(folder)
        # A package's inputs and outputs have few types.
        if not re.search(r"<(bool|u?int16|uint8), [^>]*> \w", text):
            models.append(specification(text, folder, bytes(brief.weights)))
    for model in models:
        yield {"model.mlmodel": model.SerializeToString()}


def zipped(files, method):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", method) as file:
        for name, contents in files.items():
            file.writestr(zipfile.ZipInfo(name), contents, method)
    return archive.getvalue()


def description(folder):
    for model in described_models(folder):
        files = converted({"model.mlmodel": model.SerializeToString()}, "mlmodelc", folder)
        yield {name: contents for name, contents in files.items() if not name.endswith("metadata.json")}
    text = written_programs()[-2].replace("[1, 3]", "[1, 1, 1, 3]")
    schema = {
        "inputSchema": [{"name": "x", "shortDescription": "three", "colorspace": "Grayscale"}],
        "outputSchema": [{"name": "label", "type": "String"}, {"name": "scores", "type": "Dictionary"}],
        "classLabels": ["red", "green", "blue"],
    }
    about = {"userDefinedMetadata": {"key": "value"}, "author": "seed", "defaultFunctionName": "main"}
    for metadata in schema | about, about | {"functions": [schema | {"name": "main", "stateSchema": []}]}:
        yield {"model.mil": text, "metadata.json": json.dumps([metadata])}
    brief = Brief("add(x=f[2], y=w[2])")
    source = {"model.mil": brief.settled(folder), "weight.bin": bytes(brief.weights)}
    yield converted(source, "mlpackage", folder)
    for extension, method in ("mlmodelc", zipfile.ZIP_STORED), ("mlpackage", zipfile.ZIP_DEFLATED):
        files = {f"a.{extension}/{name}": data for name, data in converted(source, extension, folder).items()}
        yield {"model.zip": zipped(files, method)}
