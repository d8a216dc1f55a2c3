"""Times whole transcriptions in milrun and in faster-whisper, on the same trained weights and settings."""

import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import milrun
from bench.engines import FASTER_WHISPER, INT8, MILRUN, THREADS
from bench.results import Race
from scripts.trained.case import creating
from scripts.trained.speech import RATE, SENTENCES, speak, word_edits, words_of

# On a recorded conversation, faster-whisper repeats itself with whisper-small, which would make it seem slow.
CLIPS = {"A sentence": SENTENCES[:1], "Eight sentences": SENTENCES[:8]}

# Transcribes greedily, with timestamps and without the text before.
Transcribe = Callable[[Any], str]


def load_milrun(bundle: Path, precision: Any) -> Transcribe:
    transcriber = milrun.Transcriber(bundle, precision=precision, threads=THREADS)
    return lambda audio: transcriber.transcribe(audio, sample_rate=RATE, language="en", temperature=0).text


def load_peer(folder: Path) -> Transcribe:
    from faster_whisper import WhisperModel

    model = WhisperModel(str(folder), "cpu", cpu_threads=THREADS, compute_type="int8")

    def transcribe(audio: Any) -> str:
        segments, _ = model.transcribe(audio, "en", beam_size=1, temperature=0, condition_on_previous_text=False)
        return "".join(segment.text for segment in segments)

    return transcribe


def convert_for_peer(models: Path, name: str) -> Path:
    if not (folder := models / f"{name}-ctranslate2").exists():
        from ctranslate2.converters import TransformersConverter

        converter = TransformersConverter(f"openai/{name}", copy_files=["tokenizer.json"])
        # It would pass an argument that only a newer transformers takes.
        converter.load_model = lambda kind, name, **_: kind.from_pretrained(name)
        with creating(folder) as unfinished:
            converter.convert(str(unfinished), force=True)
    return folder


def race(models: Path, name: str, rounds: int) -> dict[str, Race]:
    """For each clip, the engines' times, and how many words they get wrong."""
    engines = {MILRUN: load_milrun(models / name, "auto"), INT8: load_milrun(models / name, "int8")}
    engines[FASTER_WHISPER] = load_peer(convert_for_peer(models, name))
    for transcribe in engines.values():
        transcribe(speak(SENTENCES[:1]))
    races = {}
    for title, sentences in CLIPS.items():
        audio, spoken = speak(sentences), " ".join(sentences)
        race: Race = {engine: {"rounds": []} for engine in engines}
        for _ in range(rounds):
            for engine, transcribe in engines.items():
                time.sleep(0.05)  # The threads of the engine before stop spinning.
                start = time.perf_counter()
                text = transcribe(audio)
                race[engine]["rounds"].append({"median_ms": 1000 * (time.perf_counter() - start)})
                race[engine]["edits"] = f"{word_edits(text, spoken)} of {len(words_of(spoken))}"
        race[FASTER_WHISPER]["version"] = f"{version('faster-whisper')}, on CTranslate2 {version('ctranslate2')}"
        races[f"{title}, {len(audio) / RATE:.0f} s"] = race
    return races
