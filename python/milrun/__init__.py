"""Runs Core ML models on Linux."""

from . import _native
from ._errors import Error, InputError, ModelError
from ._info import Classes, Feature, FunctionInfo, ModelInfo
from ._model import Model, State, inspect, list_models
from ._patch import patch_coremltools
from ._transcriber import Segment, Transcriber, Transcript, Word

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
    "State",
    "Transcriber",
    "Transcript",
    "Word",
    "inspect",
    "list_models",
    "patch_coremltools",
]
