"""Runs Core ML models on Linux."""

from . import _native
from ._audio import log_mel, read_audio
from ._compare import Candidate, Comparison, compare
from ._detector import Box, Detection, Detections, Detector
from ._diagnose import Finding, Report, check
from ._embedder import AudioEmbedder, Embedder
from ._errors import CallTimeoutError, Error, InputError, ModelError
from ._generator import Generation, TextGenerator
from ._info import Classes, DeviceInfo, Feature, FunctionInfo, ModelInfo, StageInfo
from ._memory import max_memory, set_max_memory
from ._model import Model, State, convert, devices, inspect, list_models
from ._patch import patch_coremltools
from ._photos import find_photos
from ._text import Classifier, Phonemes, Phonemizer
from ._tokenizer import Tokenizer
from ._transcriber import Segment, Transcriber, Transcript, Word
from ._vad import SpeechSpan, VoiceActivity, VoiceDetector
from ._vision import ImageClassifier, ImageEmbedder

__version__: str = _native.version()

__all__ = [
    "AudioEmbedder",
    "Box",
    "CallTimeoutError",
    "Candidate",
    "Classes",
    "Classifier",
    "Comparison",
    "Detection",
    "Detections",
    "Detector",
    "DeviceInfo",
    "Embedder",
    "Error",
    "Feature",
    "Finding",
    "FunctionInfo",
    "Generation",
    "ImageClassifier",
    "ImageEmbedder",
    "InputError",
    "Model",
    "ModelError",
    "ModelInfo",
    "Phonemes",
    "Phonemizer",
    "Report",
    "Segment",
    "SpeechSpan",
    "StageInfo",
    "State",
    "TextGenerator",
    "Tokenizer",
    "Transcriber",
    "Transcript",
    "VoiceActivity",
    "VoiceDetector",
    "Word",
    "check",
    "compare",
    "convert",
    "devices",
    "find_photos",
    "inspect",
    "list_models",
    "log_mel",
    "max_memory",
    "patch_coremltools",
    "read_audio",
    "set_max_memory",
]
