"""The models of the wide set. This file imports no framework, so that the benchmark can list them quickly."""

from dataclasses import dataclass

PHOTO = (1, 3, 224, 224)


@dataclass(frozen=True)
class WideModel:
    kind: str
    # The library and the name that `networks.build` takes.
    source: str
    # fp16, int8, int4 in blocks, lutN for a palette of N bits, or w8a8 for int8 weights and activations.
    compression: str
    shapes: tuple[tuple[int, ...], ...] = (PHOTO,)
    trained: bool = False
    # The kernels are tuned without looking at these.
    held_out: bool = False


MODELS = {
    "mobilenet-v3": WideModel("Mobile CNN", "torchvision mobilenet_v3_large", "fp16"),
    "mobilenet-v2": WideModel("Mobile CNN", "torchvision mobilenet_v2", "int8"),
    "efficientnet-b0": WideModel("Mobile CNN", "timm efficientnet_b0", "lut6"),
    "fastvit-t8": WideModel("Mobile CNN", "timm fastvit_t8", "fp16", ((1, 3, 256, 256),)),
    "resnet-50": WideModel("Large CNN", "timm resnet50.a1_in1k", "fp16", trained=True),
    "convnext-tiny": WideModel("Large CNN", "torchvision convnext_tiny", "lut4"),
    "yolov8n": WideModel("Detector", "ultralytics yolov8n", "fp16", ((1, 3, 640, 640),)),
    "deeplab-v3": WideModel("Segmentation", "segmentation deeplabv3_mobilenet_v3_large", "fp16", ((1, 3, 513, 513),)),
    "depth-anything": WideModel("Depth", "transformers DepthAnythingForDepthEstimation", "lut8", ((1, 3, 266, 266),)),
    "swin-tiny": WideModel("Window transformer", "timm swin_tiny_patch4_window7_224", "int8"),
    "dinov2-small": WideModel("Vision transformer", "hub facebook/dinov2-small", "fp16", trained=True),
    "bc1s-encoder": WideModel("BC1S transformer", "own bc1s_encoder", "lut6", ((1, 512, 1, 256),)),
    "diffusion-unet": WideModel("Diffusion", "own diffusion_unet", "lut6", ((1, 4, 32, 32), (1, 512), (1, 77, 512))),
    "style-transfer": WideModel("Image to image", "own style_transfer", "fp16", ((1, 3, 256, 256),)),
    "hifi-gan": WideModel("Vocoder", "transformers SpeechT5HifiGan", "fp16", ((1, 64, 80),)),
    "wav2vec2-base": WideModel("Raw audio", "hub facebook/wav2vec2-base-960h", "int8", ((1, 48000),), trained=True),
    "r3d-18": WideModel("3-D CNN", "video r3d_18", "fp16", ((1, 3, 8, 112, 112),)),
    "lstm": WideModel("Recurrent", "own lstm", "fp16", ((1, 200, 80),)),
    "gru": WideModel("Recurrent", "own gru", "fp16", ((1, 200, 80),)),
    "resnet-18-w8a8": WideModel("int8 activations", "timm resnet18.a1_in1k", "w8a8", trained=True),
    "regnet-y": WideModel("Mobile CNN", "torchvision regnet_y_800mf", "int8", held_out=True),
    "densenet-121": WideModel("Large CNN", "torchvision densenet121", "fp16", held_out=True),
    "mobilevit-s": WideModel("Vision transformer", "timm mobilevit_s", "fp16", ((1, 3, 256, 256),), held_out=True),
    "yolo11n": WideModel("Detector", "ultralytics yolo11n", "lut8", ((1, 3, 640, 640),), held_out=True),
    "unet": WideModel("Segmentation", "own segmentation_unet", "fp16", ((1, 3, 256, 256),), held_out=True),
    "segformer-b0": WideModel(
        "Segmentation", "transformers SegformerForSemanticSegmentation", "int8", ((1, 3, 384, 384),), held_out=True
    ),
    "super-resolution": WideModel("Image to image", "own super_resolution", "fp16", ((1, 3, 128, 128),), held_out=True),
    "distilbert": WideModel(
        "Text encoder", "hub distilbert/distilbert-base-uncased", "int4", ((1, 128),), trained=True, held_out=True
    ),
    "r2plus1d-18": WideModel("3-D CNN", "video r2plus1d_18", "lut6", ((1, 3, 8, 112, 112),), held_out=True),
    "mobilenet-v2-w8a8": WideModel("int8 activations", "torchvision mobilenet_v2", "w8a8", held_out=True),
}
