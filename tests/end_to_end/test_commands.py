"""Starting and stopping the daemon, its settings, and bad input."""

import os
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.programs import wait_until
from servers import free_ports
from support import MIB, errno_of, error_line, has_exited


@pytest.fixture(autouse=True)
def _one_object(bucket):
    bucket.put("data/file", b"bytes")


def test_status_and_stop_start_no_daemon(daemon):
    assert "no daemon" in error_line(daemon.try_run("status"))
    daemon.run("stop")
    assert not daemon.home.exists()


def test_stop_unmounts_and_leaves_no_process(daemon, folder):
    daemon.run("mount", "s3://data", folder, "--ttl", "Never")
    status = daemon.status()
    assert {"pid", "mounts", "cache", "uploads"} <= status.keys()
    assert status["cluster"]["members"] == []
    assert (
        status["mounts"][0] | {"source": "s3://data", "path": str(folder), "ttl_seconds": None}
        == status["mounts"][0]
    )
    assert str(folder) in daemon.run("status")
    assert stat.S_IMODE((daemon.home / "control.sock").stat().st_mode) == 0o600
    with (folder / "file").open():
        assert "in use" in error_line(daemon.try_run("unmount", folder))
        daemon.run("stop")
    assert os.listdir(folder) == []
    assert has_exited(status["pid"])
    wait_until(lambda: has_exited(status["supervisor_pid"]), "the supervisor's exit", timeout=5)


def test_serve_runs_in_the_foreground_and_only_once(daemon, folder):
    with subprocess.Popen(
        [*daemon.program, "serve"], env=daemon.environment, stderr=subprocess.DEVNULL
    ) as server:
        wait_until(lambda: daemon.try_run("status").returncode == 0, "the daemon")
        assert "already runs" in error_line(daemon.try_run("serve"))
        daemon.run("mount", "s3://data", folder)
        assert daemon.status()["supervisor_pid"] == server.pid
        server.terminate()
    assert server.returncode == 0
    assert not folder.is_mount()


def test_commands_at_once_start_one_daemon(daemon, folder):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: daemon.run("mount", "s3://data", folder / str(number)), range(8)))
    assert len(daemon.status()["mounts"]) == 8


def test_an_environment_variable_overrides_the_config_file(daemon):
    daemon.home.mkdir()
    (daemon.home / "config.toml").write_bytes(b'Cache_Size = " 64 mib "\r\ncache-dir = "elsewhere/"\r\n')
    daemon.run("restart")
    assert daemon.status()["cache"]["capacity_bytes"] == 64 * MIB
    assert daemon.status()["cache"]["folder"] == str(daemon.home / "elsewhere")
    daemon.run("stop")
    daemon.run("restart", FEEDLINE_CACHE_SIZE="1GB")
    assert daemon.status()["cache"]["capacity_bytes"] == 10**9


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "cause"),
    [
        (["s3://data/typo"], {}, 1, "nothing there"),
        (["s3://absent"], {}, 1, "no such bucket"),
        (["file:///no/such/folder"], {}, 1, "nothing there"),
        (["ftp://data"], {}, 2, "gs://BUCKET"),
        (["data"], {}, 2, "is not a source"),
        (["s3://data", "--ttl", "soon"], {}, 2, '--ttl: "soon"'),
        (["s3://data", "--profile", "fast"], {}, 2, "--profile"),
        (["s3://data"], {"FEEDLINE_CACHE_SIZE": "lots"}, 2, 'FEEDLINE_CACHE_SIZE: "lots"'),
        (["s3://data"], {"FEEDLINE_CACHE_DIR": "/proc/cache"}, 1, "/proc/cache"),
    ],
)
def test_bad_input_gives_one_error_and_no_mount(daemon, folder, arguments, variables, status, cause):
    assert cause in error_line(
        daemon.try_run("mount", arguments[0], folder, *arguments[1:], **variables), status
    )
    assert not folder.exists()


def test_an_endpoint_that_refuses_or_never_responds_is_reported(daemon, folder):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:
        ports = [silent.getsockname()[1], *free_ports(1)]
        endpoints = [f"http://127.0.0.1:{port}" for port in ports]
        for done in pool.map(
            lambda url: daemon.try_run("mount", "s3://data", folder, AWS_ENDPOINT_URL=url), endpoints
        ):
            assert "Check the endpoint" in error_line(done)
    assert not folder.exists()


def test_a_wrong_region_is_corrected(bucket, daemon, folder):
    bucket.faults(region="eu-north-1")
    daemon.run("mount", "s3://data", folder)
    assert (folder / "file").read_bytes() == b"bytes"


def test_invalid_mount_points_are_refused(daemon, folder, tmp_path):
    daemon.run("mount", "s3://data", folder)
    assert "already mounted" in error_line(daemon.try_run("mount", "s3://data", folder))
    (tmp_path / "file").touch()
    assert "not a folder" in error_line(daemon.try_run("mount", "s3://data", tmp_path / "file"))
    assert "own folder" in error_line(daemon.try_run("mount", "s3://data", tmp_path))
    assert "into itself" in error_line(daemon.try_run("mount", f"file://{tmp_path}", tmp_path / "inside"))
    assert "not a mount" in error_line(daemon.try_run("unmount", tmp_path))
    assert "in no mount" in error_line(daemon.try_run("evict", tmp_path))
    assert len(daemon.status()["mounts"]) == 1


@pytest.mark.parametrize("command", ["mount", "unmount"])
def test_a_mount_left_by_a_killed_daemon_is_cleared(daemon, folder, command):
    daemon.run("mount", "s3://data", folder)
    os.kill(daemon.status()["supervisor_pid"], signal.SIGKILL)
    wait_until(lambda: errno_of(lambda: os.statvfs(folder)) == "ENOTCONN", "the mount to die")
    daemon.run(command, *(["s3://data"] if command == "mount" else []), f"{folder}/")
    assert os.listdir(folder) == (["file"] if command == "mount" else [])


def test_an_unmount_by_another_tool_is_noticed(daemon, folder):
    daemon.run("mount", "s3://data", folder)
    subprocess.run(["fusermount3", "-u", folder], check=True)
    assert daemon.status()["mounts"] == []


@pytest.mark.slow
def test_mounts_past_the_limit_are_refused(daemon, folder, objects):
    (objects / "file").touch()
    for number in range(256):
        daemon.run("mount", f"file://{objects}", folder / str(number))
    assert "at most 256" in error_line(daemon.try_run("mount", f"file://{objects}", folder / "more"))


def test_doctor_says_what_works_and_what_to_do(bucket, daemon):
    report = daemon.run("doctor", "s3://data")
    assert "mounting works" in report
    assert 'tried "file"' in report
    bucket.faults(keys="another")
    done = daemon.try_run("doctor", "s3://data", FEEDLINE_MEMORY="1")
    assert "2 problems" in error_line(done)
    assert "AWS_ACCESS_KEY_ID" in done.stdout
    assert "FEEDLINE_MEMORY" in done.stdout
