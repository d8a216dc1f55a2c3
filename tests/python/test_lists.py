"""Lists as people save them, through `milrun generate`."""

import csv
import json
import subprocess
from pathlib import Path

import pytest

from batches import TEXTS, TOO_LONG, answers, generate_rows, language_model, table  # noqa: F401
from support import MILRUN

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
    "unicode text.txt": table(ROWS, delimiter="\t").encode("utf-16"),
    "commas.txt": table(ROWS).encode(),
    "objects.log": "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode(),
    "python on windows.csv": table(ROWS, lineterminator="\r\r\n").encode(),
    "joined.csv": table(ROWS[:2]).encode("utf-8-sig") + table([ROWS[0], *ROWS[2:]]).encode("utf-8-sig"),
    "brackets.json": json.dumps([{"a": ['],"\\', {"b": []}], "text": text} for text in TEXTS]).encode(),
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


BAD_LISTS = [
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
    ("a.csv", b"text,text\na,b\n", "several columns are named 'text'"),
    ("a.txt", b"id\treview\n1\tgood\n", "looks like a table with tabs; add --input-format tsv"),
    ("a.json", b'["a", "b"] ["c"]', "it is not valid JSON"),
    ("wide.csv", b"text" + b",c" * 2000 + b"\na" * 2000, "nearly all empty cells"),
    ("sparse.jsonl", b"".join(b'{"text": "a", "k%d": 1}\n' % i for i in range(2000)), "nearly all empty cells"),
]


@pytest.mark.parametrize(("name", "contents", "message"), BAD_LISTS, ids=lambda value: repr(value)[:30])
def test_a_bad_list_is_explained(generate, tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    assert message in generate("-i", name, status=1).stderr


DOUBTFUL_LISTS = [
    (
        "a.tsv",
        b'id\ttext\n1\t"a, b\n2\tc\n3\td 12"\n4\te\n',
        ['"a, b', "c", 'd 12"', "e"],
        "line 2 has a quote that is",
    ),
    ("a.tsv", b'id\ttext\n1\t"two\nlines"\n2\tc\n', ["two\nlines", "c"], ""),
    ("a.tsv", b'text\tid\n"two\nlines"\t1\n', ["two\nlines"], ""),
    ("a.tsv", b'id\ttext\tx\n1\t"a\n2\tb"\tx\n', ["a\n2\tb"], "line 2 starts a quoted cell that goes on"),
    ("a.tsv", b'text\n"a\nb"\n', ["a\nb"], "line 2 starts a quoted cell that goes on"),
    ("a.csv", b'id,text\n1,"a\n2,b"\n', ["a\n2,b"], "line 2 starts a quoted cell that goes on"),
    ("a.csv", b"text,id\ntwo\nlines,1\n", ["two", "lines"], "line 2 has fewer cells"),
    ("a.csv", b"id,text\n1,a\nid,text\n2,b\n", ["a", "b"], "line 3 repeats the header"),
    ("a.tsv", b'id\ttext\n1\t"a\n\tb"\n', ["a\n\tb"], "line 2 starts a quoted cell that goes on"),
    ("a.csv", b'text\n""\na\n', ["", "a"], ""),
    ("a.txt", b"id;text\n1;a\n", ["a"], "a.txt is read as csv"),
    ("a.txt", b"text\na\n", ["text", "a"], "the first line of a.txt is taken as an item"),
    ("a.txt", b"Call, text, or write\nBye\n", ["Call, text, or write", "Bye"], "is taken as an item"),
    ("a.txt", b"\tindented\n\tlines\n", ["indented", "lines"], ""),
]


def texts_of(result):
    return [row.get("input_text", row.get("prompt")) for row in map(json.loads, result.stdout.splitlines())]


@pytest.mark.parametrize(("name", "contents", "texts", "note"), DOUBTFUL_LISTS, ids=lambda value: repr(value)[:30])
def test_rows_are_neither_gained_nor_lost_in_silence(generate, tmp_path, name, contents, texts, note):
    (tmp_path / name).write_bytes(contents)
    result = generate("-i", name, "--json")
    assert texts_of(result) == texts
    assert note in result.stderr if note else result.stderr == ""


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_any_separator_without_a_header(generate, tmp_path, delimiter):
    (tmp_path / "a.csv").write_text(table(ROWS[1:], delimiter=delimiter))
    assert generate("-i", "a.csv", "--no-header", "--column", 2).stdout.split() == answers(TEXTS)


def test_a_result_stays_on_the_line_of_its_item(generate, tmp_path):
    (tmp_path / "a.txt").write_text(f"\n{TOO_LONG}\n\na\n \n\nb\n\n")
    expected = ["", "", "", *answers("a"), "", "", *answers("b")]
    assert generate("-i", "a.txt", status=1).stdout.splitlines() == expected
    generate("-i", "a.txt", "-o", "out.txt", status=1)
    assert (tmp_path / "out.txt").read_text().splitlines() == expected
    (tmp_path / "a.csv").write_text("id,text\n1,a\n,\n2,b\n")
    assert "a.csv, line 4 follows a blank row" in generate("-i", "a.csv").stderr
    assert generate("-i", "a.csv", "--json").stderr == ""
    (tmp_path / "a.csv").write_text("text\n\na\n")
    assert "a.csv, line 3 follows a blank row" in generate("-i", "a.csv").stderr


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [
        ("a.txt", "", "w{}\n", ""),
        ("a.csv", "id,text,a,b,c\n", "{},text,1,2,3\n", ""),
        ("a.json", "[", '{{"id": {}, "text": "a"}},', '{"text": "b"}]'),
    ],
)
def test_a_list_takes_little_more_memory_than_its_text(model, tmp_path, name, start, row, end):
    def bytes_and_peak(count):
        size = (tmp_path / name).write_text(start + "".join(map(row.format, range(count))) + end)
        command = [MILRUN, "generate", model, "--max-tokens=1", "-i", tmp_path / name]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.kill()
        return size, int(status.split("VmHWM:")[1].split()[0]) * 1024

    (small, low), (large, high) = bytes_and_peak(100_000), bytes_and_peak(600_000)
    assert high - low < 2 * (large - small)
