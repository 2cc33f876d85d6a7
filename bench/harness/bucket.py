"""Runs feedline-bucket, the stand-in for a cloud bucket. bench/bucket/server.h lists its controls."""

import http.client
import json
import subprocess
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.programs import BIN, free_ports, isolated_environment, kill_process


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
        return f"http://{self.host}:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        return isolated_environment(self.endpoint)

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

    def delete(self, path: str) -> None:
        self._control("delete", {"path": path})

    def rescan(self) -> None:
        self._control("rescan", {})

    def generate(self, prefix: str, count: int, per_folder: int = 0) -> None:
        """Adds `count` objects of one byte, in folders of `per_folder` objects unless that is 0."""
        self._control("invent", {"prefix": prefix, "count": count, "per_folder": per_folder})

    def _control(self, name: str, query: dict[str, object], body: bytes = b"") -> bytes:
        return self._request("POST", f"/-/{name}?{urllib.parse.urlencode(query)}", body)

    def _request(self, method: str, url: str, body: bytes = b"") -> bytes:
        connection = http.client.HTTPConnection(self.host, self.port)
        try:
            connection.request(method, url, body)
            return connection.getresponse().read()
        finally:
            connection.close()
