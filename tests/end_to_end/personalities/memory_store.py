"""What the in-memory stand-ins for Azure and Google share: the request log, the objects and byte ranges."""

import re
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate

from harness.web import web_server
from proxy import Request

CONTENT_HEADERS = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
)
USER_METADATA = "x-amz-meta-"
STORAGE_CLASS = "x-amz-storage-class"
ENCRYPTION_KEY = "x-amz-server-side-encryption-aws-kms-key-id"
DEFAULT_CONTENT_TYPE = {"content-type": "application/octet-stream"}


class RefusalError(Exception):
    """Ends a request with an error response. `details` are further elements of Azure's XML error."""

    def __init__(self, status, code, message="The request is refused.", **details):
        super().__init__(f"{status} {code}: {message}")
        self.status, self.code, self.message, self.details = status, code, message, details


@dataclass
class StoredObject:
    data: bytes
    headers: dict[str, str]  # Under S3's names, in lower case.
    version: int  # The store's time of the write in microseconds, which no other write has.
    blocks: list[tuple[str, int]] = field(default_factory=list)  # Azure: each committed block's ID and size.
    is_directory: bool = False  # Azure with a hierarchical namespace.
    components: int = 0  # Google: how many objects a composite object was made from.
    crc32c: str = ""  # Google: in Base64.

    @property
    def seconds(self):
        return self.version / 1e6

    @property
    def user_metadata(self):
        pairs = self.headers.items()
        return {
            name.removeprefix(USER_METADATA): value for name, value in pairs if name.startswith(USER_METADATA)
        }


def http_date(seconds):
    return formatdate(seconds, usegmt=True)


def ancestors(key):
    """For `a/b/c` and for `a/b/`, these are `a` and `a/b`."""
    return [key[:index] for index, character in enumerate(key) if character == "/"]


def select_range(data, header, unsatisfiable):
    """Returns a status, headers and a body for a range header, which may be None."""
    match = re.fullmatch(r"bytes=(\d+)-(\d*)", header or "")
    if not match:
        return 200, {}, data
    first = int(match[1])
    last = min(int(match[2] or len(data)), len(data) - 1)
    if first > last:
        raise unsatisfiable
    return 206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]


class MemoryStore:
    """One bucket or container. A subclass implements `_dispatch` and `_error_response`.

    A test may set `intercept`, which gets each request and returns a response, or None to let the store
    respond. It runs without the lock, so it may wait, change the store, or call `serve`.
    """

    name = "data"

    def __init__(self, hierarchical, versioned):
        if hierarchical and versioned:
            raise ValueError("neither vendor keeps versions in a hierarchical namespace")
        self.hierarchical, self.versioned = hierarchical, versioned
        self.environment = {}
        self.requests = []
        self.refusals = []  # (method, URL, code) for each error that the store itself gave, 404s included.
        self.intercept = None
        self.required_key = None
        self.clock_offset = 0  # Seconds by which the store's clock is ahead.
        self._lock = threading.RLock()  # Guards the fields below, and those of subclasses.
        self._live = {}
        self._noncurrent = {}  # Each key's replaced and deleted versions, oldest first.
        self._last_version = 0

    def objects(self):
        with self._lock:
            return {key: stored.data for key, stored in sorted(self._live.items()) if not stored.is_directory}

    def metadata(self, key):
        with self._lock:
            return dict(self._live[key].headers)

    def serve(self, request):
        """Carries out a request, and returns its status, headers and body."""
        try:
            with self._lock:
                return self._dispatch(request)
        except RefusalError as refusal:
            self.refusals.append((request.method, request.url, refusal.code))
            return self._error_response(request, refusal)

    @contextmanager
    def listening(self):
        """Yields the URL at which the store responds."""
        with web_server(self._respond) as url:
            yield url

    def _respond(self, handler):
        handler.date_time_string = lambda: http_date(self._now())  # The handler sends this as Date.
        headers = {name.lower(): value for name, value in handler.headers.items()}
        request = Request(handler.command, handler.path, headers, handler.body)
        if len(request.body) < int(headers.get("content-length", 0)):
            return 400, {}, b""  # The client has given up.
        self.requests.append(Request(request.method, request.url, dict(headers), b""))
        intercept = self.intercept
        return (intercept and intercept(request)) or self.serve(request)

    def _now(self):
        return time.time() + self.clock_offset

    def _next_version(self):
        self._last_version = max(self._last_version + 1, int(self._now() * 1e6))
        return self._last_version

    def _store(self, key, data, headers, **fields):
        self._remove(key)
        stored = StoredObject(bytes(data), DEFAULT_CONTENT_TYPE | headers, self._next_version(), **fields)
        self._live[key] = stored
        return stored

    def _remove(self, key):
        stored = self._live.pop(key, None)
        if stored and self.versioned:
            self._noncurrent.setdefault(key, []).append(stored)

    def _versions(self, key):
        """All versions of a key, oldest first."""
        return self._noncurrent.get(key, []) + ([self._live[key]] if key in self._live else [])

    def _has_objects_under(self, prefix):
        return any(key.startswith(prefix) for key in self._live)
