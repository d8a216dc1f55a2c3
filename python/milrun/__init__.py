"""Runs Core ML models on Linux."""

from . import _native
from ._errors import Error, InputError, ModelError
from ._info import Classes, Feature, FunctionInfo, ModelInfo
from ._model import Model, State, inspect, list_models
from ._patch import patch_coremltools
from ._samples import log_mel, read_audio
from ._transcriber import Segment, Transcriber, Transcript, Word
from ._vad import SpeechSpan, VoiceActivity, VoiceDetector

__version__: str = _native.version()

__all__ = [
    "Classes",
    "Error",
    "Feature",
    "FunctionInfo",
    "InputError",
    "Model",
    "ModelError",
    "ModelInfo",
    "Segment",
    "SpeechSpan",
    "State",
    "Transcriber",
    "Transcript",
    "VoiceActivity",
    "VoiceDetector",
    "Word",
    "inspect",
    "list_models",
    "log_mel",
    "patch_coremltools",
    "read_audio",
]
