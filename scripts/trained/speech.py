"""Spoken audio for tests and benchmarks, from espeak-ng and ffmpeg: 16 kHz mono floats."""

import subprocess

import numpy as np
from numpy.typing import NDArray

RATE = 16000
SENTENCES = [
    "Good morning, and welcome to the evening news.",
    "The weather will be cold and windy for the rest of the week.",
    "Please remember to close the windows before you leave the house.",
    "My sister bought a new computer yesterday afternoon.",
    "The train to the city leaves every twenty minutes.",
    "We are going to have dinner with our friends on Saturday.",
    "The children played in the garden until it was dark.",
    "I would like to know what time the library opens.",
    "This is the most interesting book that I have ever read.",
    "The meeting has been moved to the second floor.",
    "You should always drink plenty of water in the summer.",
    "Thank you very much for listening to this program.",
]


def decode(contents: bytes) -> NDArray[np.float32]:
    command = ["ffmpeg", "-v", "error", "-i", "-", "-ar", str(RATE), "-ac", "1", "-f", "f32le", "-"]
    return np.frombuffer(subprocess.check_output(command, input=contents), np.float32).copy()


def speak(sentences: list[str], voice: str = "en-us") -> NDArray[np.float32]:
    return decode(subprocess.check_output(["espeak-ng", "-v", voice, "-s", "150", "--stdout", " ".join(sentences)]))
