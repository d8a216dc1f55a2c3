"""Batches of rows, through `milrun generate`, and of files, through `milrun transcribe`."""

import csv
import io
import json
import os
import subprocess

import pytest

from support import MILRUN, run, run_on_terminal
from toy_language_model import continuation, write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav

TEXTS = ["plain", 'a "b", c; d', "naïve €"]
TOO_LONG = "x" * 64


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("language"))


@pytest.fixture
def generate(model, tmp_path):
    def generate(*arguments, status=0, tokens=3, **options):
        command = [str(word) for word in (MILRUN, "generate", model, "--max-tokens", tokens, *arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, **options)
        assert result.returncode == status, result.stderr
        return result

    return generate


def answers(texts):
    return [continuation(text, 3) for text in texts]


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def read_table(path):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


ROWS = [["id", "text"], *enumerate(TEXTS)]
LISTS = {
    "lines.txt": "\n".join(TEXTS).encode(),
    "windows.txt": ("\r\n\r\n".join(TEXTS) + "\r\n").encode("utf-8-sig"),
    "mac.txt": "\r".join(TEXTS).encode(),
    "plain.csv": table(ROWS).encode(),
    "semicolons.CSV": ("sep=;\n" + table(ROWS, delimiter=";", quoting=csv.QUOTE_ALL) + ";\n").encode(),
    "titled.csv": table([["My texts", "", ""], [], ["ID", " Text ", ""], *ROWS[1:]]).encode(),
    "one column.csv": "\n".join(["text", *TEXTS]).encode(),
    "named delimiter.csv": "\n".join(["sep=;", "text", *TEXTS]).encode(),
    "excel.tsv": table(ROWS, delimiter="\t").encode("utf-16"),
    "unquoted.tsv": "".join(f'"{number} x\t{text}\n' for number, text in ROWS).encode(),
    "objects.jsonl": "".join(json.dumps({"id": [i], "text": text}) + "\n" for i, text in ROWS[1:]).encode(),
    "array.json": json.dumps([{"Text": text} for text in TEXTS], indent=1).encode(),
    "strings.jsonl": "\n".join(map(json.dumps, TEXTS)).encode("utf-32"),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_saved_in_any_way(generate, tmp_path, name):
    (tmp_path / name).write_bytes(LISTS[name])
    assert generate("-i", name).stdout.split() == answers(TEXTS)


def test_other_sources_of_texts(generate, tmp_path):
    assert generate(*TEXTS).stdout.split() == answers(TEXTS)
    assert generate("-i", "-", input="\n".join(TEXTS)).stdout.split() == answers(TEXTS)
    piped = generate("--input-format", "csv", "--no-header", "--column", 2, input=table(ROWS[1:]))
    assert piped.stdout.split() == answers(TEXTS)
    (tmp_path / "in/sub").mkdir(parents=True)
    for name, text in {"a.txt": "two\r\nlines\r\n", "sub/b.TXT": "b", ".hidden.txt": "c", "d.pdf": "d"}.items():
        (tmp_path / "in" / name).write_text(text)
    assert generate("-i", "in").stdout.split() == answers(["two\nlines", "b"])


def test_a_doubtful_reading_is_not_silent(generate, tmp_path):
    (tmp_path / "titled.csv").write_bytes(LISTS["titled.csv"])
    assert "titled.csv, line 3 is taken as the header" in generate("-i", "titled.csv").stderr
    (tmp_path / "words.csv").write_text("first\ntext\nlast\n")
    assert "words.csv, line 1 is taken as the header" in generate("-i", "words.csv", "--column", 1).stderr
    whole = generate("-i", "words.csv", "--no-header")
    assert (whole.stdout.split(), whole.stderr) == (answers(["first", "text", "last"]), "")
    assert "to read that file, write -i words.csv" in generate("words.csv").stderr
    assert "add --input-format csv" in generate("--column", "text", input="text\na\n", status=1).stderr


def test_a_legacy_encoding_must_be_named(generate, tmp_path):
    (tmp_path / "in.csv").write_bytes(table(ROWS).encode("cp1252"))
    errors = generate("-i", "in.csv", status=1).stderr
    assert "in.csv, line 4: byte 3 of the text (0xef) is not valid UTF-8; name the file's encoding" in errors
    assert generate("-i", "in.csv", "--encoding", "windows-1252").stdout.split() == answers(TEXTS)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", b"first\nsecond\n", "expected the column 'prompt', but found 'first'; choose with --column, or add"),
        ("a.csv", b'id,text\n1,"open\n2,b\n', "a.csv, line 2: a cell starts with a quote that does not close"),
        ("a.csv", b'id,text\n1,"two\nlines"\n2,a,b\n', "a.csv, line 4: it has 3 cells, not 2"),
        ("a.csv", b"id,text\n1\n", "line 2: it has no 'text'"),
        ("a.csv", b"id,text\n", "has no items"),
        ("a.csv", b"message,type\nHello,text\nBye,image\n", "but found 'message', 'type'; choose with --column"),
        ("a.csv", b"first\ntext\nlast\n", "a.csv, line 2 could be the header or an item; add --no-header"),
        ("a.csv", b"first,\ntext,\nlast,\n", "line 2 could be the header or an item"),
        ("a.csv", b"Hello\nCall, text, or write\nYes, do\nBye\n", "line 2 could be the header or an item"),
        ("a.txt", "text".encode("utf-16-le"), "if it is UTF-16, add --encoding"),
        ("a.xlsx", b"PK\3\4", "is a workbook"),
        ("a.jsonl", b'{"text": "a"}\n{"text": 5}\n', "line 2: 'text' is 5, not a string"),
        ("a.jsonl", b'{"text": "a"}\n{"text"\n', "line 2: it is not valid JSON"),
        ("a.jsonl", b"[" * 100_000, "it is not valid JSON"),
        ("a.jsonl", b"[" * 100_000 + b"]" * 100_000, "nested more than"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_list_is_explained(generate, tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    assert message in generate("-i", name, status=1).stderr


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


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("wide.csv", "text" + ",c" * 2000 + "\na" * 2000),
        ("sparse.jsonl", "".join(f'{{"text": "a", "k{i}": 1}}\n' for i in range(2000))),
    ],
    ids=["csv", "jsonl"],
)
def test_empty_cells_count_against_the_limit_on_memory(generate, tmp_path, name, contents):
    (tmp_path / name).write_text(contents)
    assert f"{name}: out of memory" in generate("-i", name, "--max-memory=64M", status=1).stderr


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


@pytest.mark.usefixtures("extended_attributes")
def test_a_rerun_does_only_the_unfinished_rows(generate, tmp_path):
    (tmp_path / "in.txt").write_text(f"a\n{TOO_LONG}\nb")
    arguments = ["-i", "in.txt", "-o", "out/rows.csv"]
    generate(*arguments, status=1)
    assert [row["text"] for row in read_table(tmp_path / "out/rows.csv")] == [*answers("a"), "", *answers("b")]
    [journal] = (tmp_path / "out").glob(".*")
    journal.write_bytes(journal.read_bytes() + b"cut-short 100\nabc")
    (tmp_path / "in.txt").write_text("a\nmended\nb")
    assert "skipped 2 of 3" in generate(*arguments, "--jobs", 2).stderr
    assert [row["text"] for row in read_table(tmp_path / "out/rows.csv")] == answers(["a", "mended", "b"])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["rows.csv"]
    assert "skipped 3 of 3" in generate(*arguments).stderr
    assert generate(*arguments, "--overwrite").stderr == ""
    assert generate(*arguments, tokens=2).stderr == ""
    assert read_table(tmp_path / "out/rows.csv")[0]["text"] == continuation("a", 2)


def test_a_failed_write_leaves_the_old_output(model, tmp_path):
    (output := tmp_path / "out.txt").write_text("old")
    command = ["prlimit", "--fsize=100", MILRUN, "generate", model, "-o", output, *"abcdefgh"]
    assert "File too large" in run(*command, status=1)
    assert output.read_text() == "old"


def test_the_output_cannot_replace_the_list(generate, tmp_path):
    (tmp_path / "in.txt").write_text("a")
    assert "would replace the input" in generate("-i", "in.txt", "-o", "./in.txt", status=1).stderr
    for name in ("in.txt", "new/out.txt"):
        assert "would be one of the texts in ." in generate("-i", ".", "-o", name, status=1).stderr
    assert (tmp_path / "in.txt").read_text() == "a"
    generate("-i", ".", "-o", "out.csv")


def test_progress_is_shown_on_a_terminal(model):
    shown = run_on_terminal(MILRUN, "generate", model, "a", "b", "--max-tokens", "1")
    assert "0 of 2 done" in shown
    assert shown.endswith("\r\x1b[K")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    scenes = [scene(0.0, f" {number}.", 1.0) for number in (1, 2, 3)]
    return write_scripted_bundle(tmp_path_factory.mktemp("speech") / "bundle", *scenes)


@pytest.fixture
def transcribe(bundle, tmp_path):
    """Of three recordings whose names differ only in their folder or their extension."""
    for number, name in enumerate(["in/a/x.wav", "in/a/x.WAV", "in/b/x.wav"], 1):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_wav(tmp_path / name, level(number, 1))
    return lambda *arguments, **options: run(MILRUN, "transcribe", bundle, *arguments, cwd=tmp_path, **options)


def outputs(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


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


def test_a_rerun_does_only_the_unfinished_files(transcribe, tmp_path):
    assert "missing.wav" in transcribe("in", "in/missing.wav", "-o", "out", status=1)
    (tmp_path / "out/a/x.wav.txt").write_text("corrected")
    (tmp_path / "out/a/x.WAV.txt").unlink()
    os.utime(write_wav(tmp_path / "in/b/x.wav", level(1, 1.5)), (4e9, 4e9))
    assert "skipped 1 of 3" in transcribe("in", "-o", "out")
    assert outputs(tmp_path / "out") == {"a/x.wav.txt": "corrected", "a/x.WAV.txt": "2.\n", "b/x.wav.txt": "1.\n"}
    assert transcribe("in", "-o", "out", "--overwrite") == ""
    assert (tmp_path / "out/a/x.wav.txt").read_text() == "1.\n"


@pytest.mark.usefixtures("extended_attributes")
def test_an_output_of_another_run_is_not_taken_for_finished(transcribe, tmp_path):
    transcribe("in/a/x.wav", "-o", "out")
    assert "holds the result for" in transcribe("in/b/x.wav", "-o", "out", status=1)
    assert outputs(tmp_path / "out") == {"x.wav.txt": "1.\n"}
    assert "skipped" in transcribe("in/a/x.wav", "-o", "out", "--threads", 1)
    assert "skipped" not in transcribe("in/a/x.wav", "-o", "out", "--language", "en")
