"""A job replaces only what it wrote itself, and counts as finished only what is."""

import hashlib
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest

from batches import (  # noqa: F401
    TOO_LONG,
    answers,
    generate_rows,
    language_model,
    outputs,
    read_table,
    speech_bundle,
    transcribe_files,
)
from support import COUNTER, MILRUN, run, write_program
from toy_language_model import continuation
from whisper_bundles import level, scene, write_scripted_bundle, write_wav


def test_a_rerun_does_only_the_unfinished_rows(generate, tmp_path):
    (tmp_path / "in.txt").write_text(f"a\n{TOO_LONG}\nb")
    arguments = ["-i", "in.txt", "-o", "out/rows.csv"]
    generate(*arguments, status=1)
    assert [row["text"] for row in read_table(tmp_path / "out/rows.csv")] == [*answers("a"), "", *answers("b")]
    [journal] = (tmp_path / "out").glob(".*.rows")
    assert journal.stat().st_mode & 0o777 == 0o600
    journal.write_bytes(journal.read_bytes() + b"cut-short 100\nabc")
    (tmp_path / "in.txt").write_text("a\nfixed\nb")
    assert "skipped 2 of 3" in generate(*arguments, "--jobs", 2).stderr
    assert [row["text"] for row in read_table(tmp_path / "out/rows.csv")] == answers(["a", "fixed", "b"])
    assert not journal.exists()
    assert "skipped 3 of 3" in generate(*arguments).stderr
    assert generate(*arguments, "--overwrite").stderr == ""
    assert "rows.csv holds a result of other options" in generate(*arguments, tokens=2, status=1).stderr
    generate(*arguments, "--overwrite", tokens=2)
    assert read_table(tmp_path / "out/rows.csv")[0]["text"] == continuation("a", 2)


def test_a_failed_write_leaves_the_old_output(model, tmp_path):
    (output := tmp_path / "out.txt").write_text("old")
    command = ["prlimit", "--fsize=100", MILRUN, "generate", model, "-o", output, "--overwrite", *"abcdefgh"]
    assert "File too large" in run(*command, status=1)
    assert output.read_text() == "old"


def test_the_output_cannot_replace_the_list(generate, tmp_path):
    (tmp_path / "in.txt").write_text("a")
    assert "would replace the input" in generate("-i", "in.txt", "-o", "./in.txt", status=1).stderr
    assert "would replace the input" in generate("in.txt", "-o", "in.txt", "--overwrite", status=1).stderr
    with (tmp_path / "in.txt").open() as stdin:
        assert "would replace the input" in generate("-o", "in.txt", "--overwrite", stdin=stdin, status=1).stderr
    for name in ("in.txt", "new/out.txt"):
        assert "would be one of the texts in ." in generate("-i", ".", "-o", name, status=1).stderr
    assert (tmp_path / "in.txt").read_text() == "a"
    generate("-i", ".", "-o", "out.csv")


def test_a_rerun_does_only_the_unfinished_files(transcribe, tmp_path):
    assert "missing.wav" in transcribe("in", "in/missing.wav", "-o", "out", status=1)
    (tmp_path / "out/a/x.wav.txt").write_text("corrected")
    (tmp_path / "out/a/x.WAV.txt").unlink()
    os.utime(write_wav(tmp_path / "in/b/x.wav", level(1, 1.5)), (4e9, 4e9))
    assert "skipped 1 of 3" in transcribe("in", "-o", "out")
    assert outputs(tmp_path / "out") == {"a/x.wav.txt": "corrected", "a/x.WAV.txt": "2.\n", "b/x.wav.txt": "1.\n"}
    assert transcribe("in", "-o", "out", "--overwrite") == ""
    assert (tmp_path / "out/a/x.wav.txt").read_text() == "1.\n"


def lose_mark(path):
    """As `cp`, git and many editors do."""
    contents = path.read_bytes()
    path.unlink()
    path.write_bytes(contents)
    for hidden in path.parent.glob(".milrun-*.mark"):
        hidden.unlink()


def test_a_file_of_rows_that_is_not_this_jobs_is_kept(generate, tmp_path):
    def refusal(*arguments, **options):
        before = (tmp_path / "out.csv").read_bytes()
        message = generate(*arguments, "-o", "out.csv", status=1, **options).stderr
        assert (tmp_path / "out.csv").read_bytes() == before
        assert not list(tmp_path.glob(".*.rows"))
        return message

    (tmp_path / "may.csv").write_text("id,text\n1,a\n")
    (tmp_path / "june.csv").write_text("id,text\n2,b\n")
    (tmp_path / "out.csv").write_text("month,revenue\n")
    assert "out.csv exists, and nothing shows that this job wrote it" in refusal("-i", "may.csv")
    generate("-i", "may.csv", "-o", "out.csv", "--overwrite")
    assert f"out.csv holds the result for {tmp_path}/may.csv" in refusal("-i", "june.csv")
    assert "holds the result for" in refusal("-i", "may.csv", "--column", "id")
    assert "holds the result for" in refusal("a")
    with (tmp_path / "out.csv").open("a") as file:
        file.write("checked\n")
    assert "has been changed since milrun wrote it" in refusal("-i", "may.csv")
    (tmp_path / "may.csv").write_text("id,text\n1,a\n2,c\n")
    assert "has been changed since milrun wrote it" in refusal("-i", "may.csv")
    generate("-i", "-", "-o", "out.csv", "--overwrite", input="a")
    assert "the results for other inputs" in refusal("-i", "-", input="b")
    assert "skipped 1 of 1" in generate("-i", "-", "-o", "out.csv", input="a").stderr


def test_an_empty_file_and_a_list_that_has_grown(generate, tmp_path):
    (tmp_path / "out.txt").touch()
    for texts in "a", "ab":
        (tmp_path / "in.txt").write_text("\n".join(texts))
        generate("-i", "in.txt", "-o", "out.txt")
        assert (tmp_path / "out.txt").read_text().split() == answers(texts)


def test_a_file_of_rows_that_has_lost_its_mark(generate, tmp_path):
    generate("é", "b", "-o", "out.csv")
    lose_mark(tmp_path / "out.csv")
    assert "nothing shows" in generate("é", "-o", "out.csv", status=1).stderr
    assert "nothing shows" in generate("é", "b", "-o", "out.csv", tokens=2, status=1).stderr
    assert "2 of 2" not in generate("é", "b", "-o", "out.csv").stderr
    assert "skipped 2 of 2" in generate("é", "b", "-o", "out.csv").stderr


def test_a_transcript_that_is_not_this_jobs_is_kept(transcribe, tmp_path):
    transcribe("in/a/x.wav", "-o", "out")
    assert "skipped" in transcribe("./in/a/x.wav", "-o", "out", "--threads", 1)
    assert "other options" in transcribe("in/a/x.wav", "-o", "out", "--language", "en", status=1)
    (tmp_path / "in/a").rename(tmp_path / "moved")
    assert "skipped" in transcribe("moved/x.wav", "-o", "out")
    assert f"holds the result for {tmp_path}/in/a/x.wav" in transcribe("in/b/x.wav", "-o", "out", status=1)
    assert outputs(tmp_path / "out") == {"x.wav.txt": "1.\n"}


def test_edits_outlive_a_changed_recording_and_a_new_format(transcribe, tmp_path):
    transcribe("in/b", "-o", "out")
    (tmp_path / "out/x.wav.txt").write_text("corrected")
    transcribe("in/b", "-o", "out", "--format", "text", "--format", "srt")
    assert " --> " in (tmp_path / "out/x.wav.srt").read_text()
    os.utime(tmp_path / "in/b/x.wav", (4e9, 4e9))
    assert "x.wav.txt has been changed since" in transcribe("in/b", "-o", "out", status=1)
    assert "whose outputs exist" in transcribe("in/b", "-o", "out", "--skip-existing")
    assert (tmp_path / "out/x.wav.txt").read_text() == "corrected"


def test_a_new_recording_under_an_old_name(transcribe, tmp_path):
    transcribe("in/b", "-o", "out")
    (tmp_path / "in/b/x.wav").rename(tmp_path / "archived.wav")
    write_wav(tmp_path / "in/b/x.wav", level(1, 1))
    assert "has since been removed or replaced" in transcribe("in/b", "-o", "out", status=1)
    assert outputs(tmp_path / "out") == {"x.wav.txt": "3.\n"}


def test_rows_outlive_their_recordings(tmp_path):
    program = "func main<ios18>(tensor<fp32, [1, 16000]> x) { tensor<fp32, [1, 16000]> y = abs(x = x); } -> (y);"
    command = [MILRUN, "embed", write_program(tmp_path, program), "--front-end=samples", "in", "-o", "out.jsonl"]
    (tmp_path / "in").mkdir()
    for number in 1, 2:
        write_wav(tmp_path / f"in/{number}.wav", level(number, 1))
        run(*command, cwd=tmp_path)
    (tmp_path / "in/1.wav").unlink()
    assert "has since been removed or replaced" in run(*command, cwd=tmp_path, status=1)
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2


def test_a_second_recording_on_stdin(transcribe, tmp_path):
    for name, status in ("a", 0), ("b", 1):
        with (tmp_path / "in" / name / "x.wav").open("rb") as stdin:
            transcribe("-", "-o", "out", stdin=stdin, status=status)
    assert outputs(tmp_path / "out") == {"stdin.txt": "1.\n"}


def test_a_changed_model_is_not_finished_even_with_its_old_times(tmp_path):
    write_wav(tmp_path / "x.wav", level(1, 1))
    for text in " 1.", " 2.":
        shutil.rmtree(tmp_path / "bundle", ignore_errors=True)
        write_scripted_bundle(tmp_path / "bundle", scene(0.0, text, 1.0))
        for path in (tmp_path / "bundle").rglob("*"):
            os.utime(path, (0, 0))
        assert run(MILRUN, "transcribe", "bundle", "x.wav", "-o", "out", cwd=tmp_path) == ""
        assert outputs(tmp_path / "out") == {"x.wav.txt": text.strip() + "\n"}
    write_scripted_bundle(tmp_path / "other", scene(0.0, " 3.", 1.0))
    assert "of another model" in run(MILRUN, "transcribe", "other", "x.wav", "-o", "out", cwd=tmp_path, status=1)


@pytest.mark.usefixtures("extended_attributes")
def test_what_version_0_1_marked_is_checked_and_never_lost(transcribe, generate, tmp_path):
    """Those marks say neither which weights made a file nor whether it has been edited."""
    texts = {"a/x.wav.txt": "1.\n", "a/x.WAV.txt": "corrected", "b/x.wav.txt": ""}
    for name, text in texts.items():
        (path := tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.setxattr(path, "user.milrun.source", f"transcribe:{'0' * 64} {tmp_path}/in/{name[:-4]}".encode())
    assert "2 of 3 items failed" in transcribe("in", "-o", "out", status=1)
    assert "skipped 1 of 3" in transcribe("in", "-o", "out", status=1)
    assert outputs(tmp_path / "out") == texts

    journal = tmp_path / f".milrun-{hashlib.sha256(b'rows.txt').hexdigest()[:16]}.rows"
    journal.write_text(f"header-{'0' * 32} 0\n\n{'0' * 32}-0 6\nstale\n\n")
    generate("a", TOO_LONG, "-o", "rows.txt", status=1)
    assert (tmp_path / "rows.txt").read_text().split() == answers("a")
    assert journal.stat().st_mode & 0o777 == 0o600


def test_a_file_system_without_extended_attributes(bundle, tmp_path):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "ramfs", "none", tmp_path]).returncode != 0:
        pytest.skip("mounting is not allowed")
    write_wav(tmp_path / "x.wav", level(1, 1))
    script = 'mkdir out && mount -t ramfs none out && "$@" && ls -A out && "$@" && ! "$@" --language en'
    printed = run(
        "unshare", "-rm", "sh", "-c", script, "sh", MILRUN, "transcribe", bundle, "x.wav", "-o", "out", cwd=tmp_path
    )
    assert all(part in printed for part in (".mark\n", "skipped 1 of 1", "other options"))


CHAIN = """
func main<ios18>(tensor<fp32, [1]> x) {
    tensor<fp32, [1]> inner = exp(x = x);
    tensor<fp32, [1]> y = sqrt(x = inner);
} -> (y);
"""


@pytest.fixture
def call(tmp_path):
    model = write_program(tmp_path, CHAIN)
    np.save(tmp_path / "x.npy", [0.0])
    return lambda command, *arguments, **options: run(MILRUN, command, model, *arguments, cwd=tmp_path, **options)


def test_run_replaces_only_its_own_outputs(call, tmp_path):
    (tmp_path / "out").mkdir()
    np.save(tmp_path / "out/y.npy", [7.0])
    assert "out/y.npy exists, and nothing shows" in call("run", "-i", "x.npy", "-o", "out", status=1)
    assert np.load(tmp_path / "out/y.npy") == 7
    call("run", "-i", "x.npy", "-o", "out", "--overwrite")
    np.save(tmp_path / "x.npy", [2.0])
    call("run", "-i", tmp_path / "x.npy", "-o", "out")
    assert "out/y.npy holds the result for" in call("run", "-i", "x=5", "-o", "out", status=1)
    (tmp_path / "out/y.npy").chmod(0o444)
    np.save(tmp_path / "x.npy", [3.0])
    assert "out/y.npy is read-only" in call("run", "-i", "x.npy", "-o", "out", "--precision", "auto", status=1)
    assert np.load(tmp_path / "out/y.npy") == pytest.approx(np.e)


def test_of_jobs_that_race_for_a_new_file_one_wins(tmp_path):
    command = [MILRUN, "run", write_program(tmp_path, CHAIN), "-o"]
    for attempt in range(10):
        folder = tmp_path / str(attempt)
        runs = [subprocess.Popen([*command, folder, "-i", f"x={x}"], stderr=subprocess.DEVNULL) for x in range(4)]
        [winner] = [x for x, each in enumerate(runs) if each.wait() == 0]
        assert np.load(folder / "y.npy") == pytest.approx(np.exp(winner / 2))


def test_old_taps_do_not_stay(call, tmp_path):
    call("run", "-i", "x.npy", "-o", "out", "--tap", "inner", "--tap", "x")
    (tmp_path / "out/y.npy").rename(tmp_path / "out/renamed.npy")
    shutil.copyfile(tmp_path / "out/inner.npy", tmp_path / "copy.npy")
    call("run", "-i", "x.npy", "-o", "out")
    assert sorted(path.name for path in (tmp_path / "out").glob("*.npy")) == ["renamed.npy", "y.npy"]
    shutil.copyfile(tmp_path / "copy.npy", tmp_path / "out/inner.npy")
    assert "inner.npy would pass for a tensor of this run" in call("run", "-i", "x.npy", "-o", "out", status=1)
    call("run", "-i", "x=out/inner.npy", "-o", "out", "--overwrite")
    assert (tmp_path / "out/inner.npy").exists()
    call("run", "-i", "x.npy", "-o", "out", "--overwrite")
    assert not (tmp_path / "out/inner.npy").exists()


def test_a_page_replaces_only_itself(call, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "index.html exists" in call("check", "-i", "x.npy", "--html", "index.html", status=1)
    assert (tmp_path / "index.html").read_text() == "mine"
    call("check", "-i", "x.npy", "--html", "index.html", "--overwrite")
    np.save(tmp_path / "x.npy", [2.0])
    call("check", "-i", "x.npy", "--html", "index.html")


@pytest.mark.usefixtures("extended_attributes")
def test_a_replaced_file_is_open_to_no_more_people(call, tmp_path):
    call("convert", "m.mlpackage")
    (tmp_path / "m.mlpackage").chmod(0o700)
    call("convert", "m.mlpackage", "--overwrite")
    assert (tmp_path / "m.mlpackage").stat().st_mode & 0o777 == 0o700

    call("run", "-i", "x=1", "-o", "out")
    output = tmp_path / "out/y.npy"
    # The owner and user 1234 may read it, and its group may not, although the mode shows the mask there.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(output, "system.posix_acl_access", access_list)
    group = 4321 if os.geteuid() == 0 else os.getgroups()[-1]
    os.chown(output, -1, group)
    call("run", "-i", "x=2", "-o", "out", "--overwrite")
    assert (output.stat().st_gid, os.getxattr(output, "system.posix_acl_access")) == (group, access_list)
    os.removexattr(output, "system.posix_acl_access")
    os.setxattr(output.parent, "system.posix_acl_default", access_list)
    call("run", "-i", "x=3", "-o", "out", "--overwrite")
    assert "system.posix_acl_access" not in os.listxattr(output)


def test_runs_that_share_a_state_take_turns(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(2))
    (tmp_path / "link.npz").symlink_to("state/s.npz")
    (tmp_path / "state").mkdir()
    command = [MILRUN, "run", write_program(tmp_path, COUNTER), "-i", "x=x.npy", "-i", "times=1", "--state"]
    runs = [
        subprocess.Popen([*command, name], cwd=tmp_path, stdout=subprocess.DEVNULL)
        for name in ["state/s.npz", "link.npz"] * 8
    ]
    assert [each.wait() for each in runs] == [0] * 16
    assert np.load(tmp_path / "link.npz")["total"].tolist() == [16, 16]
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["s.npz"]
