"""Runs feedline-bucket, the stand-in for a cloud bucket. bench/bucket/server.h lists its controls."""

import http.client
import json
import ssl
import subprocess
import urllib.parse
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.pattern import PatternObject, pattern
from harness.programs import BIN, free_ports, isolated_environment, kill_process, measuring_program


@dataclass(frozen=True)
class Counts:
    gets: int
    heads: int
    lists: int
    bytes: int
    refusals: int
    writes: int
    received: int
    open_uploads: int
    most_in_flight: int


class Bucket:
    """Serves each folder of `root` as a bucket."""

    def __init__(
        self, root: Path, delay: str = "20ms", rate: str = "80MB", total: str = "0", host: str = "127.0.0.1"
    ) -> None:
        self.host = host
        self._arguments = (root, delay, rate, total)
        (self.port,) = free_ports(1)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """After `stop`, the bucket restarts on the same port, with only the files in its root folder."""
        self._authorities: Path | None = None
        self._has_pattern = False
        root, *network_settings = self._arguments
        command = [str(BIN / "feedline-bucket"), str(root), f"{self.host}:{self.port}", *network_settings]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self._process.stdout
        # The program prints a line once it listens.
        if not self._process.stdout.readline():
            raise RuntimeError(f"feedline-bucket exits with {self._process.wait()}")

    def stop(self) -> None:
        if self._process.returncode is None:
            kill_process(self._process)

    @property
    def endpoint(self) -> str:
        return f"{'https' if self._authorities else 'http'}://{self.host}:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        trust = {"AWS_CA_BUNDLE": str(self._authorities)} if self._authorities else {}
        return isolated_environment(self.endpoint) | trust

    def use_tls(self, scratch: Path) -> None:
        """From now on, `endpoint` and `environment` lead a client to TLS."""
        key, certificate, both = (scratch / f"{name}.pem" for name in ("key", "certificate", "server"))
        command: list[str | Path] = [
            measuring_program("openssl"),
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-noenc",
        ]
        command += [
            "-config",
            "/dev/null",
            "-subj",
            "/CN=bucket",
            "-addext",
            f"subjectAltName=IP:{self.host}",
        ]
        subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
        both.write_bytes(certificate.read_bytes() + key.read_bytes())
        self._control("tls", {"pem_file": both})
        # A client of a real bucket has to load all public authorities, which takes processor time.
        public = ssl.get_default_verify_paths().cafile
        self._authorities = scratch / "authorities.pem"
        self._authorities.write_bytes(
            (Path(public).read_bytes() if public else b"") + certificate.read_bytes()
        )

    def set_network(self, delay: str, rate: str) -> None:
        self._control("network", {"delay": delay, "rate": rate})

    def counts(self) -> Counts:
        """The requests and bytes served since the last call."""
        return Counts(**json.loads(self._control("counts", {})))

    def history(self) -> list[tuple[str, int]]:
        """The clients' changes since the last call, in order: "+PATH" or "-PATH", and the size."""
        lines = self._control("history", {}).decode().splitlines()
        return [(urllib.parse.unquote(change), int(size)) for change, size in map(str.split, lines)]

    def faults(self, **faults: object) -> None:
        """Replaces all injected faults. The keywords are the fields of `Faults` in bench/bucket/server.h."""
        self._control("faults", faults)

    def put(self, path: str, data: bytes) -> None:
        self._control("put", {"path": path}, data)

    def get(self, path: str) -> bytes:
        return self._request("GET", f"/{urllib.parse.quote(path)}")

    @contextmanager
    def stream(self, path: str) -> Iterator[http.client.HTTPResponse]:
        """Yields an object's content as a file."""
        with closing(http.client.HTTPConnection(self.host, self.port)) as connection:
            connection.request("GET", f"/{urllib.parse.quote(path)}")
            yield connection.getresponse()

    def delete(self, path: str) -> None:
        self._control("delete", {"path": path})

    def rescan(self) -> None:
        self._control("rescan", {})

    def generate(self, prefix: str, count: int, per_folder: int = 0) -> None:
        """Adds `count` objects of one byte, in folders of `per_folder` objects unless that is 0."""
        self._control("invent", {"prefix": prefix, "count": count, "per_folder": per_folder})

    def add_pattern_objects(self, folder: str, objects: Iterable[PatternObject]) -> None:
        """Adds them beneath BUCKET/PREFIX. From then on, uploads that repeat the pattern take no memory."""
        if not self._has_pattern:
            self._control("pattern", {}, pattern())
            self._has_pattern = True
        lines = "".join(f"{folder}/{added.name} {added.start} {added.size}\n" for added in objects)
        self._control("repeat", {}, lines.encode())

    def _control(self, name: str, query: dict[str, object], body: bytes = b"") -> bytes:
        return self._request("POST", f"/-/{name}?{urllib.parse.urlencode(query)}", body)

    def _request(self, method: str, url: str, body: bytes = b"") -> bytes:
        connection = http.client.HTTPConnection(self.host, self.port)
        try:
            connection.request(method, url, body)
            return connection.getresponse().read()
        finally:
            connection.close()
