"""`feedline run`, as a wrapper of any command and of real trainers."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.data import write_pictures, write_samples
from harness.loader_data import write_shards
from harness.programs import BIN, REPOSITORY, torchrun, wait_until
from support import JOBS, error_line, has_exited

RUN = [str(BIN / "feedline"), "run"]


@pytest.fixture
def environment(tmp_path):
    """That of a machine with no daemon, in which our package is not installed.

    It names a cache for the Hub, so `feedline run` starts no daemon.
    """
    folders = {"FEEDLINE_HOME": tmp_path / "home", "TMPDIR": tmp_path, "HF_HUB_CACHE": tmp_path / "models"}
    return {"PATH": os.environ["PATH"]} | {name: str(path) for name, path in folders.items()}


def run(environment, *words, **options):
    return subprocess.run(
        [*RUN, *words], env=environment, capture_output=True, text=True, check=False, **options
    )


def test_arguments_streams_and_the_exit_status_pass_through(environment, tmp_path):
    script = 'cat; printf "%s|" "$@"; echo oops >&2; exit 7'
    words = ["--help", "--", "[a,b]", "", "two words"]
    for start in ([], ["--"]):
        done = run(environment, *start, "sh", "-c", script, "sh", *words, input="typed ")
        assert (done.returncode, done.stdout) == (7, "typed " + "".join(f"{word}|" for word in words))
        assert done.stderr.startswith("oops\nfeedline: the job ran for")
    assert run(environment, "sh", "-c", "kill -USR1 $$").returncode == -signal.SIGUSR1
    assert "no-such-program" in error_line(run(environment, "no-such-program"), 127)
    assert "denied" in error_line(run(environment, "/dev/null"), 126)
    assert "name the command" in error_line(run(environment), 2)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGKILL]
)
def test_a_signal_reaches_the_command(number, environment):
    script = f"import os, signal, sys\nsignal.pthread_sigmask(signal.SIG_BLOCK, [{number}])\n"
    script += f"print(os.getpid(), flush=True)\nsignal.sigwait([{number}])\nsys.exit(5)"
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*RUN, sys.executable, "-c", script], env=environment, stdin=pipe, stdout=pipe
    ) as job:
        command = int(job.stdout.readline())
        job.send_signal(number)
        assert job.wait() == (-9 if number == 9 else 5)
        wait_until(lambda: has_exited(command), "the command to end")


def test_the_command_has_the_terminal_and_gets_ctrl_c_once(environment):
    script = (
        "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]);"
        "print('is', os.tcgetpgrp(0) == os.getpgrp());"
        "signal.sigwait([2]); print('again', signal.sigtimedwait([2], 0.3))"
    )
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        subprocess.Popen(
            ["setsid", "--ctty", "--wait", *RUN, sys.executable, "-c", script], env=environment, **streams
        ) as job,
        open(ours, "r+b", 0) as terminal,
    ):
        assert terminal.readline() == b"is True\r\n"
        terminal.write(b"\x03")
        assert terminal.readline().endswith(b"again None\r\n")
        assert job.wait() == 0
    os.close(theirs)


def test_python_starts_as_it_would_without_it(environment, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("print('own hook')")
    command = [sys.executable, "-c", "import sys, sitecustomize; print(sys.path, sitecustomize.__file__)"]
    variables = environment | {"PYTHONPATH": str(own)}
    done = run(variables, *command)
    assert done.stdout == subprocess.check_output(command, env=variables, text=True)
    assert "PYTHONPATH" not in done.stderr
    assert "PYTHONPATH" in run(environment, sys.executable, "-I", "-c", "").stderr


def test_an_unchanged_job_is_prefetched_for_and_leaves_nothing_behind(
    objects, start_bucket, start_daemon, folder
):
    write_samples(objects, 2, 100, (30_000, 30_000))
    daemon = start_daemon(start_bucket(), cache_size="4MiB")
    daemon.run("mount", "s3://data", folder)
    variables = daemon.environment | {"PYTHONPATH": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*RUN, sys.executable, JOBS / "first_batch.py", folder], env=variables, text=True, **streams
    ) as job:
        scout, has_package = job.stdout.readline().split()
        wait_until(lambda: daemon.status()["cache"]["fetched_bytes"] > 60 * 30_000, "the fetches")
        os.kill(int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text()), signal.SIGKILL)
        summary = job.communicate()[1]
    assert (job.returncode, has_package) == (-signal.SIGKILL, "False")
    wait_until(lambda: has_exited(int(scout)), "the scout to end")
    assert re.search(
        rf'{folder}"?: waited [\d.]+ s for storage, read [\d.]+ .iB, fetched [\d.]+ MiB', summary
    ), summary


@pytest.mark.slow
def test_the_recipes_of_the_guide_train_to_the_same_weights(
    objects, start_bucket, start_daemon, folder, tmp_path
):
    write_pictures(objects / "train", 4, 96, side=128)
    (objects / "shards").mkdir()
    write_shards(objects / "shards", 80)
    guide = (REPOSITORY / "docs/training.md").read_text()
    names = ["common.py", "plain", "Lightning", "accelerate", "Trainer", "WebDataset"]
    for name, code in zip(names, re.findall(r"(?s)```python\n(.*?)```", guide), strict=True):
        (tmp_path / name).write_text(code)
    daemon = start_daemon(start_bucket(), cache_size="4MiB")
    daemon.run("mount", "s3://data", folder)

    def train(wrapper, root):
        command = [*wrapper, *torchrun(2), JOBS / "recipes.py", root, *names[1:]]
        variables = daemon.environment | {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(
            command, env=variables, cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        ranks = [json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(2)]
        return ranks, re.findall("no prefetching.*", done.stderr)

    expected, _ = train([], objects)
    ranks, (said,) = train(RUN, folder)
    assert "IterableDataset" in said
    for rank, on_disk in zip(ranks, expected, strict=True):
        for name, result in rank.items():
            # A scout that had foreseen another order than the rank's would have been replaced.
            assert result == {"crc": on_disk[name]["crc"], "scouts": 0 if name == "WebDataset" else 2}, name
