"""`milrun detect` beside Ultralytics, transformers and pycocotools. It prints the figures of docs/verification.md."""

import json
import os

import numpy as np
import pytest
from PIL import Image

import milrun
from support import MILRUN, run
from yolo_exports import EXPORTS, write_export, write_photos

pytestmark = pytest.mark.trained

PIXELS, SCORE = 2, 0.01


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    """Ultralytics reads these when it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        (folder := tmp_path_factory.mktemp("settings")).joinpath("Ultralytics").mkdir()
        settings = {"YOLO_CONFIG_DIR": folder, "YOLO_OFFLINE": 1, "YOLO_AUTOINSTALL": 0}
        for name, value in settings.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="module")
def photos(shared, tmp_path_factory):
    return write_photos(shared, tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def package(corpus):
    return corpus / "yolov8n-pipeline/yolov8n.mlpackage"


def match(ours, classes, scores, points, spare_below=0):
    """Pairs each of their objects with the nearest of ours. Returns the pairs, and the largest errors."""
    left, pairs, errors = list(ours), [], [(0, 0)]
    for class_index, score, wanted in zip(classes, scores, points, strict=True):

        def error(found, score=score, wanted=wanted):
            place = found.box if found.corners is None else found.corners
            return abs(np.float32(place) - wanted).max(), abs(found.score - score)

        same_class = (found for found in left if found.class_index == class_index)
        pairs.append(nearest := min(same_class, key=lambda found: np.dot(error(found), (1 / PIXELS, 1 / SCORE))))
        errors.append(error(nearest))
        left.remove(nearest)
    assert [found for found in left if found.score >= spare_below] == []
    return pairs, np.max(errors, 0)


def compare_with_yolo(name, model, reference, photos, precision="auto", rounds_otherwise=False, **settings):
    """Where the two round differently, a score that is close to the threshold may fall on either side of it."""
    from ultralytics import YOLO

    detector, yolo = (
        milrun.Detector(model, precision=precision),
        YOLO(reference, task=milrun.inspect(model).metadata["task"]),
    )
    count, worst, wrong_pixels, mask_pixels = 0, np.zeros(2), 0, 0
    for photo in photos:
        (theirs,) = yolo.predict(photo, retina_masks=True, verbose=False, **settings)
        boxes = theirs.boxes if theirs.obb is None else theirs.obb
        # Ultralytics leaves only RT-DETR's boxes unclipped.
        limits = theirs.orig_shape[::-1] * 2
        points = boxes.xyxy.numpy().clip(0, limits) if theirs.obb is None else boxes.xyxyxyxy.numpy()
        ours = detector.detect(photo, min_score=0.25 - SCORE if rounds_otherwise else None)
        pairs, errors = match(ours, boxes.cls.numpy(), boxes.conf.numpy(), points, rounds_otherwise * (0.25 + SCORE))
        count, worst = count + len(pairs), np.maximum(worst, errors)
        for index, found in enumerate(pairs):
            assert found.label == theirs.names[found.class_index]
            if theirs.keypoints is not None:
                error = abs(found.keypoints - theirs.keypoints.data[index].numpy()).max(0)
                worst = np.maximum(worst, [error[:2].max(), error[2]])
            if theirs.masks is not None:
                wanted = theirs.masks.data[index].numpy().astype(bool)
                wrong_pixels, mask_pixels = wrong_pixels + (found.mask != wanted).sum(), mask_pixels + wanted.sum()
    masks = f", masks differ in {wrong_pixels / mask_pixels:.3%}" if mask_pixels else ""
    print(f"\n{name}: {count} objects within {worst[0]:.2g} pixels and {worst[1]:.2g}{masks}")
    assert count >= len(photos)
    assert worst[0] <= PIXELS
    assert worst[1] <= SCORE
    # For some margins Ultralytics scales a mask twice, which smooths the many edges of these seeded ones.
    assert wrong_pixels <= 0.03 * mask_pixels


def test_the_published_pipeline_agrees_with_yolo_predict(ct, package, photos):
    compare_with_yolo("published, both in fp16", package, package, photos, "fp16")
    compare_with_yolo("published, the same file", package, package, photos, rounds_otherwise=True)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_agrees_with_yolo_predict(ct, package, photos, tmp_path, name):
    export, checkpoint = write_export(name, package, tmp_path)
    arguments = EXPORTS[name][1]
    is_fp16 = arguments.get("quantize") == 16
    if export.suffix == ".mlpackage":
        compare_with_yolo(f"{name}, the same file", export, export, photos, "fp16" if is_fp16 else "auto")
    settings = {"imgsz": arguments.get("imgsz", 640), "rect": "dynamic" in arguments}
    if arguments.get("nms") is False:
        settings["nms"] = False
    compare_with_yolo(f"{name}, PyTorch", export, checkpoint, photos, rounds_otherwise=is_fp16, **settings)


@pytest.mark.parametrize(("name", "kind"), [("raw", "bbox"), ("segment", "segm"), ("pose", "keypoints")])
def test_pycocotools_scores_the_results_against_those_of_pytorch(package, photos, tmp_path, name, kind):
    from pycocotools import coco, cocoeval, mask
    from ultralytics import YOLO
    from ultralytics.data.converter import coco80_to_coco91_class

    export, checkpoint = write_export(name, package, tmp_path)
    yolo, category_ids = YOLO(checkpoint), coco80_to_coco91_class()
    images, objects = [], []
    for image_id, photo in enumerate(photos, 100):
        (theirs,) = yolo.predict(photo, rect=False, retina_masks=True, verbose=False)
        height, width = theirs.orig_shape
        images.append({"id": image_id, "file_name": photo.name, "width": width, "height": height})
        for index, (left, top, right, bottom, _, class_index) in enumerate(theirs.boxes.data.tolist()):
            box = [left, top, right - left, bottom - top]
            truth = {"image_id": image_id, "category_id": category_ids[int(class_index)], "bbox": box, "iscrowd": 0}
            objects.append(truth := truth | {"id": len(objects) + 1, "area": box[2] * box[3]})
            if kind == "segm":
                encoded = mask.encode(np.asfortranarray(theirs.masks.data[index].numpy()))
                truth["segmentation"] = encoded | {"counts": encoded["counts"].decode()}
            if kind == "keypoints":
                points = [value for x, y in theirs.keypoints.xy[index].tolist() for value in (x, y, 2)]
                truth |= {"keypoints": points, "num_keypoints": 17}
    categories = [{"id": category_ids[index], "name": label} for index, label in yolo.names.items()]
    annotations, results = tmp_path / "annotations.json", tmp_path / "results.json"
    annotations.write_text(json.dumps({"info": {}, "images": images, "annotations": objects, "categories": categories}))

    run(MILRUN, "detect", export, *photos, "--annotations", annotations, "-o", results)
    truth = coco.COCO(annotations)
    evaluation = cocoeval.COCOeval(truth, truth.loadRes(os.fspath(results)), kind)
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    print(f"\n{kind}: an average precision of {evaluation.stats[0]:.3f}")
    assert evaluation.stats[0] > 0.98


def test_detr_agrees_with_transformers(ct, photos, tmp_path):
    import torch
    import transformers

    name, side = "facebook/detr-resnet-50", 512
    network = transformers.DetrForObjectDetection.from_pretrained(name, use_pretrained_backbone=False).eval()
    processor = transformers.DetrImageProcessor.from_pretrained(name)
    for part in (network.config, processor):
        part.save_pretrained(tmp_path)

    class Outputs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, pixels):
            outputs = self.network(pixels)
            return outputs.logits, outputs.pred_boxes

    ct.convert(
        torch.jit.trace(Outputs().eval(), torch.zeros(1, 3, side, side), check_trace=False),
        inputs=[ct.TensorType("pixel_values", (1, 3, side, side))],
        outputs=[ct.TensorType("logits"), ct.TensorType("pred_boxes")],
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    ).save(tmp_path / "detr.mlpackage")
    detector, count, worst = milrun.Detector(tmp_path), 0, np.zeros(2)
    for photo in photos:
        image = transformers.image_utils.load_image(Image.open(photo))
        with torch.no_grad():
            outputs = network(processor(image, size={"height": side, "width": side}, return_tensors="pt").pixel_values)
        (theirs,) = processor.post_process_object_detection(outputs, target_sizes=[image.size[::-1]])
        boxes = theirs["boxes"].numpy().clip(0, image.size * 2)
        pairs, errors = match(detector.detect(photo), theirs["labels"].numpy(), theirs["scores"].numpy(), boxes)
        count, worst = count + len(pairs), np.maximum(worst, errors)
    print(f"\nDETR: {count} objects within {worst[0]:.2g} pixels and {worst[1]:.2g}")
    assert count >= len(photos)
    assert worst[0] <= PIXELS
    assert worst[1] <= SCORE
