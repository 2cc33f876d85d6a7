"""The project's own tools."""

import functools
import hashlib
import http.server
import shutil
import subprocess
import sys
import threading

import pytest

from harness.programs import REPOSITORY


@pytest.mark.parametrize("genuine", [True, False])
def test_without_conda_dev_downloads_micromamba_and_checks_it(tmp_path, genuine):
    for folder in ("checkout", "served", "path"):
        (tmp_path / folder).mkdir()
    for name in ("dev", "environment.yml"):
        shutil.copy(REPOSITORY / name, tmp_path / "checkout")
    basics = ("bash", "cmp", "dirname", "flock", "install", "mkdir", "readlink", "rm", "sha256sum")
    for name in (*basics, "curl", "wget"):
        if shutil.which(name):
            (tmp_path / "path" / name).symlink_to(shutil.which(name))
    program = b'#!/bin/sh\necho "called with $*"; exit 42\n'
    (tmp_path / "served/micromamba").write_bytes(program)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        environment = {
            "PATH": str(tmp_path / "path"),
            "MICROMAMBA_URL": f"http://127.0.0.1:{server.server_port}/micromamba",
        }
        if genuine:
            environment["MICROMAMBA_SHA256"] = hashlib.sha256(program).hexdigest()
        done = subprocess.run(
            [tmp_path / "checkout/dev", "build"], env=environment, capture_output=True, text=True, check=False
        )
    assert ("called with env create" in done.stdout) == genuine
    assert ("wrong checksum" in done.stderr) != genuine


@pytest.mark.slow
def test_a_short_soak_sees_no_error(start_daemon):
    output = subprocess.check_output([sys.executable, REPOSITORY / "bench/soak.py", "0.25"], text=True)
    assert "No reader saw an error" in output
