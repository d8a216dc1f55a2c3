"""Spoken audio for tests and benchmarks, as 16 kHz mono floats, and the distance between two transcripts."""

import re
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

RATE = 16000
PROMPTS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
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


def decode(contents: bytes, *options: str) -> NDArray[np.float32]:
    command = ["ffmpeg", "-v", "error", *options, "-i", "-", "-ar", str(RATE), "-ac", "1", "-f", "f32le", "-"]
    return np.frombuffer(subprocess.check_output(command, input=contents), np.float32).copy()


def speak(sentences: list[str], voice: str = "en-us") -> NDArray[np.float32]:
    return decode(subprocess.check_output(["espeak-ng", "-v", voice, "-s", "150", "--stdout", " ".join(sentences)]))


def monologue() -> NDArray[np.float32]:
    """73 s of Allison Smith's voice, from the package asterisk-core-sounds-en-g722."""
    return decode((PROMPTS / "demo-instruct.g722").read_bytes(), "-f", "g722")


def words_of(text: str) -> list[str]:
    """Without case and punctuation, as word error rates are counted."""
    return re.findall(r"[\w']+", text.lower())


def word_edits(got: str, expected: str) -> int:
    """How many words must be changed, added or dropped."""
    wanted = words_of(expected)
    costs = list(range(len(wanted) + 1))
    for word in words_of(got):
        before, costs = costs, [costs[0] + 1]
        for index, other in enumerate(wanted):
            costs.append(min(costs[-1] + 1, before[index + 1] + 1, before[index] + (word != other)))
    return costs[-1]
