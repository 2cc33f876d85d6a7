"""The output of `./dev package`, run in a mount namespace that hides the checkout and its environments."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

import pytest

from harness.daemon import Daemon
from harness.programs import BIN, REPOSITORY, installed_program, wait_until
from harness.web import Request, WebServer
from support import JOBS, MIB, error_line, random_bytes, require, require_root

pytestmark = pytest.mark.slow

LARGE = random_bytes(3 * MIB)


def packaged_file(pattern):
    found = sorted(REPOSITORY.glob(f"dist/{pattern}"), key=os.path.getmtime)
    require(found, "what `./dev package` leaves")
    return found[-1]


@pytest.fixture
def install_folder(bucket):
    require_root()
    bucket.put("data/folder/large", LARGE)
    with tempfile.TemporaryDirectory(suffix=" a place") as folder:
        Path(folder, "expected").write_bytes(LARGE)
        yield Path(folder)


def run_in(install_folder, environment, script):
    prepare = f"""
        mount -t tmpfs tmpfs '{REPOSITORY}'
        trap 'feedline stop' EXIT
    """
    variables = environment | {
        "HOME": str(install_folder),
        "PATH": f"{install_folder}/bin:/usr/bin:/bin",
        "PYTHONPATH": "",
    }
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-ec", prepare + script],
        env=variables,
        cwd=install_folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def unpack(install_folder):
    subprocess.run(["tar", "-xf", packaged_file("feedline-*.tar.gz"), "-C", install_folder], check=True)
    (tree,) = install_folder.glob("feedline-*")
    (install_folder / "bin").mkdir()
    (install_folder / "bin/feedline").symlink_to(tree / "bin/feedline")
    return tree


def check_run_prefetches(program, bucket, install_folder):
    """The job's Python is the tests' own, since it needs PyTorch. It has none of the checkout on its path."""
    for number in range(100):
        bucket.put(f"data/samples/class/{number}", random_bytes(30_000, number))
    with Daemon(install_folder / "home", bucket.environment | {"PYTHONPATH": ""}) as daemon:
        daemon.program = [str(program)]
        daemon.run("mount", "s3://data/samples", install_folder / "samples")
        command = [program, "run", sys.executable, JOBS / "first_batch.py", install_folder / "samples"]
        with subprocess.Popen(command, env=daemon.environment, stdin=subprocess.PIPE):
            wait_until(lambda: daemon.status()["cache"]["fetched_bytes"] > 60 * 30_000, "the fetches")


READ_SCRIPT = """
    for scheme in s3 gs az; do feedline mount $scheme://data/folder $scheme; cmp $scheme/large expected; done
    feedline restart
    feedline table list
"""


def test_the_tarball_runs_anywhere_and_trusts_the_cas_of_its_host(install_folder, bucket, certificate):
    tree = unpack(install_folder)
    glibc = re.search(r"glibc(2\.\d+)\.tar", packaged_file("feedline-*.tar.gz").name)[1]
    assert f"glibc {glibc} or later" in (tree / "README").read_text()
    assert int(glibc.removeprefix("2.")) <= 34

    def respond(request):
        forwarded = urllib.request.Request(
            bucket.endpoint + request.path, headers=dict(request.headers), method=request.command
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(forwarded) as given:
            return given.status, dict(given.headers), given.read()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    shutil.copy(certificate[0], install_folder / "authority.pem")
    with WebServer(("127.0.0.1", 0), Request) as server:
        server.respond, server.socket = respond, context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        script = f"""{READ_SCRIPT}
            feedline stop
            export AWS_ENDPOINT_URL=https://127.0.0.1:{server.server_port}
            feedline mount s3://data/folder secure 2>&1 || true
            feedline stop
            mount -t tmpfs tmpfs /etc/ssl/certs; cp authority.pem /etc/ssl/certs/ca-certificates.crt
            feedline mount s3://data/folder secure; cmp secure/large expected
        """
        try:
            assert "certificate" in run_in(install_folder, bucket.environment, script)
        finally:
            server.shutdown()
    check_run_prefetches(install_folder / "bin/feedline", bucket, install_folder)


def test_the_wheel_needs_no_other_package_on_the_oldest_python(install_folder, bucket):
    wheel = packaged_file("feedline-*.whl")
    assert re.search(r"-py3-none-manylinux_2_\d+_x86_64\.whl", wheel.name)
    python = installed_program("package", "python").resolve()
    for folder in ("bin", "lib"):
        shutil.copytree(
            python.parents[1] / folder,
            install_folder / "python" / folder,
            symlinks=True,
            ignore=shutil.ignore_patterns("site-packages", "etcd*"),
        )
    subprocess.run(
        [install_folder / "python/bin/python3.11", "-m", "venv", "--without-pip", install_folder], check=True
    )
    install = [
        "--python",
        install_folder / "bin/python",
        "install",
        "--quiet",
        "--no-index",
        "--no-compile",
        wheel,
    ]
    subprocess.run(
        [sys.executable, "-m", "pip", *install], env=bucket.environment | {"PYTHONPATH": ""}, check=True
    )
    script = f"""{READ_SCRIPT}
        PATH=/usr/bin:/bin bin/python -c 'if True:
            import feedline, sys
            large = feedline.mount("s3://data/folder", "in-code").path / "large"
            print(sys.version_info[:2], large.stat().st_size)'
    """
    assert run_in(install_folder, bucket.environment, script) == f"(3, 11) {len(LARGE)}\n"
    check_run_prefetches(install_folder / "bin/feedline", bucket, install_folder)


def test_a_line_of_fstab_mounts_with_the_credentials_of_its_file(install_folder, bucket):
    require(shutil.which("mount.fuse3", path="/usr/sbin:/sbin"), "the package fuse3")
    unpack(install_folder)
    lines = [
        f"export {name} = '{value}'\r\n"
        for name, value in bucket.environment.items()
        if name.startswith("AWS_")
    ]
    # mount(8) doesn't pass HOME on, so without this line the test would use root's real daemon.
    lines.append(f"FEEDLINE_HOME={install_folder}/home")
    (install_folder / "keys").write_text("\ufeff# For the bucket\r\n\r\n" + "".join(lines))
    escaped = str(install_folder).replace(" ", "\\040")
    (install_folder / "fstab").write_text(
        f"s3://data/folder/ {escaped}/data fuse.feedline defaults,_netdev,"
        f"x-systemd.requires=feedline.service,allow_other,TTL=5m,env-file={escaped}/keys 0 0\n"
        f"s3://data/work {escaped}/work fuse.feedline read-write,nofail,env-file={escaped}/keys 0 0\n"
    )
    script = """
        mount -t tmpfs tmpfs /usr/local/bin; ln -s "$PWD/bin/feedline" /usr/local/bin
        mkdir data work
        mount --no-mtab --all --fstab fstab; mount --no-mtab --all --fstab fstab
        cmp data/large expected; echo written > work/file
        feedline status
        umount --no-mtab data; test ! -e data/large
    """
    shown = run_in(
        install_folder,
        {"AWS_EC2_METADATA_DISABLED": "true", "FEEDLINE_HOME": f"{install_folder}/home"},
        script,
    )
    assert re.findall(r"Mount .* \((\S+), \w+, ttl (\w+)", shown) == [
        ("read-only", "5m"),
        ("read-write", "60s"),
    ]
    assert bucket.get("data/work/file") == b"written\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("rw,cache=big", '"cache"'),
        ("ro,write-back", "excludes"),
        ("ttl=soon", "--ttl"),
        ("env-file=/dev/zero", "/dev/zero"),
    ],
)
def test_a_wrong_option_of_fstab_is_reported(daemon, folder, options, cause):
    done = daemon.try_run("s3://data", folder, "-o", options)
    assert done.returncode != 0
    assert cause in error_line(done, done.returncode)


def test_the_commands_of_the_systemd_unit_start_reload_and_stop_the_daemon(daemon):
    unit = (REPOSITORY / "deploy/systemd/feedline.service").read_text()
    commands = dict(re.findall(r"^Exec(\w+)=(.*)", unit, re.MULTILINE))
    environment = daemon.environment | {"PATH": f"{BIN}:/usr/bin:/bin"}
    with subprocess.Popen(f"exec {commands['Start']}", shell=True, env=environment) as service:
        for step in ("StartPost", "Reload"):
            subprocess.run(commands[step], shell=True, env=environment, check=True)
        status = daemon.status()
        subprocess.run(commands["Stop"], shell=True, env=environment, check=True)
    assert (status["supervisor_pid"], status["restarts"], service.returncode) == (service.pid, 1, 0)
