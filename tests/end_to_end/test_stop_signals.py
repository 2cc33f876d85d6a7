"""A daemon that gets a signal uploads its unsent writes, since its disk may be deleted with the machine."""

import signal
import subprocess

import pytest

from harness.programs import kill_process, wait_until
from support import error_line, objects_in


@pytest.fixture
def service(daemon, bucket, folder, tmp_path):
    """`feedline serve`, with a write-back mount."""
    bucket.put("data/other", b"")
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen([*daemon.program, "serve"], env=daemon.environment, stderr=log)
    try:
        wait_until(lambda: daemon.try_run("status", "--check").returncode == 0, "the daemon")
        daemon.run("mount", "s3://data/out", folder, "--write-back")
        yield process
    finally:
        daemon.run("stop")
        kill_process(process)


def wait_for_final_upload(tmp_path):
    wait_until(
        lambda: "sending what is unsent" in (tmp_path / "log").read_text(), "the signal's arrival", timeout=20
    )


def test_sigterm_sends_what_is_unsent(service, bucket, folder):
    (folder / "last.pt").write_bytes(b"precious")
    service.terminate()
    assert service.wait() == 0
    assert objects_in(bucket)["out/last.pt"] == b"precious"


def test_sigterm_waits_through_an_outage_and_further_signals(service, daemon, bucket, folder, tmp_path):
    assert list(folder.iterdir()) == []
    bucket.faults(errors=1)
    (folder / "last.pt").write_bytes(b"precious")
    service.terminate()
    wait_for_final_upload(tmp_path)
    service.terminate()
    service.send_signal(signal.SIGHUP)
    assert "stopping" in error_line(daemon.try_run("mount", "s3://data", tmp_path / "other"))
    (folder / "later").write_bytes(b"also")
    assert daemon.status()["uploads"]["files"] == 2
    bucket.faults()
    assert service.wait() == 0
    assert objects_in(bucket).items() >= {"out/last.pt": b"precious", "out/later": b"also"}.items()


@pytest.mark.parametrize("fault", [{"denied": "data/out"}, {"errors": 1}], ids=["refusal", "interrupt"])
def test_a_refusal_or_sigint_ends_the_wait_and_the_bytes_are_kept(
    service, daemon, bucket, folder, tmp_path, fault
):
    assert list(folder.iterdir()) == []
    bucket.faults(**fault)
    (folder / "last.pt").write_bytes(b"precious")
    service.terminate()
    if "errors" in fault:
        wait_for_final_upload(tmp_path)
        service.send_signal(signal.SIGINT)
    assert service.wait() == 0
    assert "stays in the cache" in (tmp_path / "log").read_text()
    bucket.faults()
    daemon.run("sync")
    assert objects_in(bucket)["out/last.pt"] == b"precious"
