"""Makes Ultralytics' models with the trained weights of a YOLOv8n export, and exports them again in each form."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

# A name, its checkpoint, and the arguments of the export. They are fp32 unless they say otherwise.
EXPORTS = {
    "raw": ("detect", {}),
    "raw-fp16": ("detect", {"quantize": 16}),
    "raw-network": ("detect", {"format": "mlmodel"}),
    "raw-wide": ("detect", {"imgsz": [384, 640]}),
    "raw-dynamic": ("detect", {"dynamic": True}),
    "stage-wide": ("detect", {"nms": True, "quantize": 32, "imgsz": [384, 640]}),
    "stage-network": ("detect", {"nms": True, "format": "mlmodel"}),
    "end-to-end": ("end-to-end", {"nms": False}),
    "segment": ("segment", {}),
    "segment-network": ("segment", {"format": "mlmodel", "imgsz": 320}),
    "segment-nms": ("segment", {"nms": True, "quantize": 16}),
    "pose": ("pose", {}),
    "pose-nms": ("pose", {"nms": True, "quantize": 16}),
    "obb": ("obb", {}),
    "obb-end-to-end": ("obb-end-to-end", {"nms": False}),
    "rt-detr": ("rt-detr", {"imgsz": 320}),
}
ARCHITECTURES = {
    "detect": ("DetectionModel", "yolov8n.yaml"),
    "segment": ("SegmentationModel", "yolov8n-seg.yaml"),
    "pose": ("PoseModel", "yolov8n-pose.yaml"),
    "obb": ("OBBModel", "yolov8n-obb.yaml"),
    "rt-detr": ("RTDETRDetectionModel", "yolov8n-rtdetr.yaml"),
}


def trained_weights(package):
    """The weight and the bias of each convolution, by its PyTorch name with underscores, and the class names."""
    import coremltools as ct
    from coremltools.converters.mil.frontend.milproto.load import load

    model = ct.models.MLModel(str(package), skip_model_load=True)
    network, suppression = model.get_spec().pipeline.models
    layers = {}
    for op in load(network, network.specificationVersion, model.weights_dir).functions["main"].operations:
        if op.op_type == "conv" and op.bias is not None:
            weight = op.weight.val if op.weight.val is not None else op.weight.op.materialized_val_inference()
            layers[re.match(r"model_(.*)_weight", op.weight.name)[1]] = np.float32(weight), np.float32(op.bias.val)
    return layers, dict(enumerate(suppression.nonMaximumSuppression.stringClassLabels.vector))


def write_checkpoint(kind, package, folder):
    """The layers that YOLOv8n lacks get seeded weights, with their norms fitted to a photo."""
    import torch
    from ultralytics import ASSETS
    from ultralytics.nn import tasks

    torch.manual_seed(0)
    task = kind.removesuffix("end-to-end").rstrip("-") or "detect"
    maker, name = ARCHITECTURES[task]
    config = tasks.yaml_model_load(name) | {"end2end": kind.endswith("end-to-end")}
    network = getattr(tasks, maker)(config, nc=80, verbose=False).eval()
    layers, network.names = trained_weights(package)
    modules = dict(network.named_modules())
    for name, module in modules.items():
        if not isinstance(module, torch.nn.Conv2d):
            continue
        norm = modules.get(name.removesuffix("conv") + "bn")
        if trained := layers.get(name.replace("one2one_", "").replace(".", "_")):
            module.weight.data, (norm or module).bias.data = map(torch.tensor, trained)
            if norm:
                norm.running_mean.zero_()
                norm.running_var.fill_(1 - norm.eps)
        elif norm:
            norm.train().momentum = 1
    if task == "rt-detr":
        network.model[-1].dec_score_head[-1].bias.data.fill_(-2.8)
    photo = np.float32(Image.open(ASSETS / "bus.jpg").resize((320, 320))) / 255
    with torch.no_grad():
        network(torch.tensor(photo).permute(2, 0, 1)[None])
    network.task = "detect" if task == "rt-detr" else task
    torch.save({"model": network.eval(), "train_args": {"task": network.task}}, path := Path(folder) / f"{kind}.pt")
    return path


def write_export(name, package, folder):
    """Returns the export and its checkpoint."""
    from ultralytics import YOLO

    kind, arguments = EXPORTS[name]
    checkpoint = write_checkpoint(kind, package, folder)
    return Path(YOLO(checkpoint).export(**{"format": "coreml", "imgsz": 640} | arguments)), checkpoint


def write_photos(shared, folder):
    """Real photos, and some of them saved at other sizes and turned as a phone's are."""
    from sklearn import datasets
    from ultralytics import ASSETS

    bus, zidane = (Image.open(ASSETS / name) for name in ("bus.jpg", "zidane.jpg"))
    bus.resize((3024, 4032), Image.BICUBIC).save(folder / "large.jpg", quality=92)
    (exif := Image.Exif())[0x0112] = 6
    zidane.transpose(Image.ROTATE_90).save(folder / "turned.jpg", exif=exif, quality=92)
    bus.crop((0, 380, 810, 613)).save(folder / "strip.png")
    bus.resize((151, 203), Image.LANCZOS).save(folder / "small.png")
    return [
        *sorted(folder.glob("*.*g")),
        ASSETS / "bus.jpg",
        ASSETS / "zidane.jpg",
        Path(datasets.__file__).parent / "images/flower.jpg",
        shared / "corpus/yolov8n-pipeline/cat.jpeg",
        shared / "older-models/nn-style/dog.jpg",
        shared / "older-models/nn-blazeface-nms/sample.jpg",
    ]
