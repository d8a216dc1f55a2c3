"""Batches of rows, through `milrun generate`, and of files, through `milrun transcribe`."""

import csv
import io
import json
import os

import pytest

from batches import (  # noqa: F401
    TOO_LONG,
    generate_rows,
    language_model,
    outputs,
    read_table,
    speech_bundle,
    table,
    transcribe_files,
)
from support import MILRUN, run_on_terminal
from toy_language_model import continuation


def test_jobs_keep_the_order_and_go_past_failures(generate):
    texts = [TOO_LONG if i % 40 == 0 else f"{i}" * (i % 20 + 1) for i in range(100)]
    result = generate("-i", "-", "--jobs", 4, input="\n".join(texts), status=1)
    assert result.stdout.splitlines() == ["" if text == TOO_LONG else continuation(text, 3) for text in texts]
    cause = "the prompt has 65 tokens, but the model's context holds 64"
    failures = [f"failed: standard input, line {line}: {cause}" for line in (1, 41, 81)]
    assert result.stderr.splitlines() == [*failures, "error: 3 of 100 items failed"]


def test_the_inputs_columns_are_kept(generate):
    rows = [{"id": {"a": [1]}, "text": TOO_LONG}, {"text": "a\n\x01"}]
    options = {"input": "\n".join(map(json.dumps, rows)), "status": 1}
    failed, done = map(json.loads, generate("--input-format", "jsonl", "--json", **options).stdout.splitlines())
    assert "the prompt has 65 tokens" in failed.pop("error")
    assert failed == rows[0]
    results = {"text": continuation("a\n\x01", 3), "finish_reason": "length", "prompt_tokens": 4, "new_tokens": 3}
    assert done == {"input_text": "a\n\x01"} | results
    output = generate("--input-format", "jsonl", "--format", "tsv", **options).stdout
    assert list(csv.reader(io.StringIO(output), delimiter="\t")) == [
        ["id", "input_text", *results],
        ['{"a":[1]}', TOO_LONG, "", "", "", ""],
        ["", "a\n\x01", *map(str, results.values())],
    ]


def test_json_values_are_copied_exactly(generate, tmp_path):
    row = '{"id":123456789012345678901234,"prompt":"a","more":{"k\\"":[0.10000000000000000001,null,true,"\\n"],"e":[]}'
    (tmp_path / "a.jsonl").write_text(row + "}")
    assert generate("-i", "a.jsonl", "--json").stdout.startswith(row + ",")


def test_many_columns_with_the_name_of_a_result(generate, tmp_path):
    name = list(json.loads(generate("a", "--json").stdout))[-1]
    (tmp_path / "a.csv").write_text(table([["prompt", *[name] * 3000], ["a", *range(3000)]]))
    row = json.loads(generate("-i", "a.csv", "--json").stdout)
    assert list(row.values())[:3001] == ["a", *map(str, range(3000))]
    assert list(row)[1:3] == [f"input_{name}", f"input_input_{name}"]
    assert max(map(len, row)) < 60


def test_a_search_of_folders_ends(generate, tmp_path):
    for depth in range(30):
        (tmp_path / str(depth)).mkdir()
        for link in "ab":
            (tmp_path / str(depth) / link).symlink_to(f"../{depth + 1}")
    assert "by more than 100 paths" in generate("-i", "0", status=1).stderr
    os.mkfifo(tmp_path / "29/pipe.txt")
    assert "pipe.txt: it is a pipe or a device" in generate("-i", "29", status=1).stderr


def test_csv_has_no_formulas(generate, tmp_path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "-1+1"]
    generate("-o", "out.csv", "--", *formulas, "-1.5", "a;=1", "é")
    expected = [*(f"'{formula}" for formula in formulas), "-1.5", "a;=1", "é"]
    assert [row["prompt"] for row in read_table(tmp_path / "out.csv")] == expected
    assert (tmp_path / "out.csv").read_text().startswith("\ufeff")
    assert '"a;=1"' in (tmp_path / "out.csv").read_text()


def test_csv_quotes_the_texts_that_look_like_other_values(generate):
    texts = ["007", "1/2", "1e5", "May 3", "-1.5", "TRUE", "#N/A"]
    rows = "\n".join(json.dumps({"ID": -2.5, "text": text}) for text in [*texts, "plain"])
    lines = generate("--input-format", "jsonl", "--format", "csv", input=rows).stdout.splitlines()
    expected = [['"ID"', "input_text"], *(["-2.5", f'"{text}"'] for text in texts), ["-2.5", "plain"]]
    assert [line.split(",")[:2] for line in lines] == expected
    assert lines[1].endswith(",length,4,3")


def test_progress_is_shown_on_a_terminal(model):
    shown = run_on_terminal(MILRUN, "generate", model, "a", "b", "--max-tokens", "1")
    assert "0 of 2 done" in shown
    assert shown.endswith("\r\x1b[K")


@pytest.mark.parametrize(
    "inputs", [["in"], ["in/a", "./in/b/../b/x.wav", "in/a/x.wav"], ["-i", "in/list.csv"], ["-i", "in/"]], ids=" ".join
)
def test_outputs_mirror_inputs(transcribe, tmp_path, inputs):
    (tmp_path / "in/list.csv").write_text(f"Path;speaker\na/x.wav;1\nin/a/x.WAV;2\n{tmp_path}/in/b/x.wav;3\n")
    (tmp_path / "in/a/circle").symlink_to(tmp_path / "in/a")
    transcribe(*inputs, "-o", "out", "--jobs", 3)
    assert outputs(tmp_path / "out") == {"a/x.wav.txt": "1.\n", "a/x.WAV.txt": "2.\n", "b/x.wav.txt": "3.\n"}


def test_several_files_on_stdout(transcribe):
    assert transcribe("in/b", "in/a/x.wav") == "==> in/b/x.wav <==\n3.\n==> in/a/x.wav <==\n1.\n"
    assert [json.loads(line)["text"] for line in transcribe("in", "--json").splitlines()] == ["2.", "1.", "3."]
