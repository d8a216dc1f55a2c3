"""The native code's messages advise flags and commands. This rewrites that advice as Python's keywords and classes."""

_FOR_PYTHON = {
    "; give it, or use --random-inputs": "",
    "; give them, or use --random-inputs": "",
    ", or pass --random-weights to run without it": "",
    "set by --max-memory or set_max_memory": "set by milrun.set_max_memory",
    ", the default of --max-memory": ", the default of milrun.set_max_memory",
    "or allow --truncate": "or pass truncate=True",
    "add --no-labels": "pass labels=False",
    "with --classes": "with classes=",
    "choose a --pooling of": "set pooling= to",
    "choose a --pooling": "set pooling=",
    "set --front-end": "set front_end=",
    "with --tokenizer-class": "with tokenizer_class=",
    "set --pad-id": "set pad_id=",
    "set --first-position": "set first_position=",
    "set --max-tokens": "set max_tokens=",
    "add --no-generation-config": "pass use_generation_config=False",
    "with --tokenizer": "with tokenizer=",
    "as in --tokenizer ": "by setting tokenizer= to ",
    "--json and --html list all": "the data and the html of milrun.check's report list all",
    "with 'run --precision fp16' and taps": "with milrun.Model(..., precision='fp16', taps=...)",
    "'milrun check'": "milrun.check",
    "'milrun convert'": "milrun.convert",
    "'milrun classify' for photos": "milrun.ImageClassifier",
    "'milrun embed' for photos": "milrun.ImageEmbedder",
    "'milrun classify' for labels": "milrun.ImageClassifier",
    "'milrun embed' for vectors": "milrun.ImageEmbedder",
    "add --map depth or --map matte": "pass map='depth' or map='matte'",
    "with --only": "with only=",
    "'milrun detect'": "milrun.Detector",
    "'milrun run'": "milrun.Model",
    "'milrun classify'": "milrun.Classifier",
    "'milrun embed'": "milrun.Embedder",
    "'milrun generate'": "milrun.TextGenerator",
}


def for_python(message: str) -> str:
    for phrase, replacement in _FOR_PYTHON.items():
        message = message.replace(phrase, replacement)
    return message
