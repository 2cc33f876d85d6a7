"""A stand-in for the Hugging Face Hub: the routes that read a repository or a bucket, and a CDN.

It enforces what the Hub does. A link to the CDN serves only the range that resolved it, if there was one.
Requests are limited in fixed windows. A token that is not valid is refused even for a public repository.
"""

import functools
import hashlib
import json
import math
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from harness.programs import isolated_environment
from harness.web import Request, Response, range_response, web_server

type Files = dict[str, bytes]

LARGE_BYTES = 10_000
TOKEN = "hf_local"
TOKEN_WITHOUT_ACCESS = "hf_other"
TIME = "2024-05-06T07:08:09.000Z"
API = re.compile(
    r"/api/(models|datasets|buckets)/([^/]+/[^/]+)"
    r"(?:/(auth-check|refs|revision|tree|paths-info)(?:/([^/]+)(?:/(.*))?)?)?"
)
BUCKET_FILE = re.compile(r"/(buckets/[^/]+/[^/]+)/resolve/(.+)")
FILE = re.compile(
    r"/(?:api/resolve-cache/(?:models/)?)?((?:datasets/)?[^/]+/[^/]+)/(?:resolve/)?([^/]+)/(.+)"
)


@dataclass
class Repository:
    """A bucket is a repository whose name begins with `buckets/`, and has the files of `main`."""

    revisions: dict[str, Files] = field(default_factory=lambda: {"main": {}})
    gated: bool = False
    private: bool = False
    history: list[Files] = field(default_factory=list)

    def push(self, files: Files) -> None:
        """Moves `main` to a new commit. The earlier commit stays readable."""
        self.history.append(self.revisions["main"])
        self.revisions["main"] = files

    def files_at(self, revision: str) -> Files | None:
        by_commit = {commit_of(files): files for files in [*self.history, *self.revisions.values()]}
        return (by_commit | self.revisions).get(revision)


def git_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@functools.lru_cache(maxsize=8)
def sha256_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def version_of(data: bytes) -> str:
    return sha256_of(data) if len(data) >= LARGE_BYTES else git_hash(data)


def xet_hash(data: bytes) -> str:
    """Like a real one, it looks like a SHA-256 of the bytes and is none."""
    return sha256_of(data)[::-1]


def commit_of(files: Files) -> str:
    return git_hash(repr(sorted((path, hash(data)) for path, data in files.items())).encode())


def json_response(document: object) -> Response:
    return 200, {"Content-Type": "application/json"}, json.dumps(document).encode()


def error_response(status: int, code: str, **headers: object) -> Response:
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    body = json.dumps({"error": code}).encode()
    return status, {"X-Error-Code": code, "X-Error-Message": code} | headers, body


def entries_of(files: Files, is_bucket: bool) -> dict[str, dict[str, Any]]:
    """The files and folders of a tree, by path."""
    entries: dict[str, dict[str, Any]] = {}
    for path, data in files.items():
        entries[path] = {"type": "file", "path": path, "size": len(data)}
        if is_bucket:
            entries[path] |= {"xetHash": xet_hash(data), "uploadedAt": TIME}
        elif len(data) < LARGE_BYTES:
            entries[path]["oid"] = git_hash(data)
        else:
            large = {"oid": sha256_of(data), "size": len(data)}
            pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"
            text = pointer.format(**large).encode()
            entries[path] |= {"oid": git_hash(text), "lfs": large | {"pointerSize": len(text)}}
        while path := path.rpartition("/")[0]:
            entries[path] = {"type": "directory", "path": path, "size": 0, "oid": git_hash(path.encode())}
    return entries


class Hub(ExitStack):
    def __init__(self, host: str = "127.0.0.1", delay_seconds: float = 0) -> None:
        super().__init__()
        self.repositories: dict[str, Repository] = {}
        self.tokens = {TOKEN}  # They may read all repositories.
        self.page_size = 1000
        self.delay_seconds = delay_seconds
        self.is_mirror = False
        self.is_down = False
        self.requests: list[str] = []
        self.cdn_requests: list[dict[str, str]] = []
        self.sent_bytes = 0  # Of files.
        self.alter: Callable[[bytes], bytes] = lambda data: data  # Is applied to a file that is sent.
        self.links: dict[str, tuple[bytes, str | None]] = {}
        self.external_link: Callable[[bytes], str] | None = None  # Replaces the CDN.
        self.limit_requests(math.inf)
        self.endpoint = self.enter_context(web_server(self.respond, host))
        self.next_page_host = self.endpoint
        self.cdn = self.enter_context(web_server(self._respond_as_cdn, host)).replace(
            "127.0.0.1", "localhost"
        )
        self.environment = isolated_environment(self.endpoint)

    def limit_requests(self, quota: float, window_seconds: int = 300) -> None:
        """Begins a window. The API and the resolvers each have the quota."""
        self._quota, self._window_seconds = quota, window_seconds
        self._window_end = time.monotonic() + window_seconds
        self._used: Counter[str] = Counter()
        self.refusals = 0

    def count(self, part: str) -> int:
        """How many of the requests have `part` in their path."""
        return sum(part in path for path in self.requests)

    def respond(self, request: Request) -> Response:
        self.requests.append(request.path)
        time.sleep(self.delay_seconds)
        if self.is_down:
            return 503, {}, b"down"
        url = urlsplit(request.path)
        if api := API.fullmatch(url.path):
            name, route, revision, path = f"{api[1]}/{api[2]}".removeprefix("models/"), *api.groups()[2:]
        elif in_bucket := BUCKET_FILE.fullmatch(url.path):
            route, name, revision, path = "file", in_bucket[1], None, in_bucket[2]
        elif file := FILE.fullmatch(url.path):
            route, (name, revision, path) = "file", file.groups()
        else:
            return error_response(404, "NoSuchRoute")
        if refusal := self._check_quota("resolvers" if route == "file" else "api") or self._check_access(
            request, name, route
        ):
            return refusal
        repository = self.repositories[name]
        if name.startswith("buckets/") and route == "tree":
            revision, path = None, revision
        files = repository.files_at(unquote(revision or "main"))
        if files is None:
            return error_response(404, "RevisionNotFound")
        if route == "file":
            return self._file(request, name, files, unquote(path))
        if route == "tree":
            return self._tree(url, files, unquote(path or ""), name.startswith("buckets/"))
        if route == "paths-info":
            entries = entries_of(files, is_bucket=False)
            asked = [value for name, value in parse_qsl(request.body.decode()) if name == "paths"]
            return json_response([entries[path] for path in asked if path in entries])
        return self._refs(repository) if route == "refs" else self._info(url, name, files)

    def _check_quota(self, kind: str) -> Response | None:
        if time.monotonic() > self._window_end:
            self._window_end, self._used = time.monotonic() + self._window_seconds, Counter()
        self._used[kind] += 1
        if self._used[kind] <= self._quota:
            return None
        self.refusals += 1
        headers = {
            "RateLimit": f'"{kind}";r=0;t={math.ceil(self._window_end - time.monotonic())}',
            "RateLimit-Policy": f'"fixed window";"{kind}";q={self._quota};w={self._window_seconds}',
        }
        return 429, headers, b""

    def _check_access(self, request: Request, name: str, route: str | None) -> Response | None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token and token not in {*self.tokens, TOKEN_WITHOUT_ACCESS}:
            return 401, {"X-Error-Message": "Invalid credentials in Authorization header"}, b"{}"
        repository = self.repositories.get(name)
        if repository is None or (repository.private and token not in self.tokens):
            return error_response(404 if token else 401, "RepoNotFound")
        if repository.gated and token not in self.tokens and route in ("auth-check", "file"):
            return error_response(403 if token else 401, "GatedRepo")
        return None

    @staticmethod
    def _refs(repository: Repository) -> Response:
        refs = [
            {"name": name, "ref": f"refs/heads/{name}", "targetCommit": commit_of(files)}
            for name, files in repository.revisions.items()
            if not name.startswith("refs/")
        ]
        tags = [ref for ref in refs if re.match(r"v\d", ref["name"])]
        return json_response(
            {"branches": [ref for ref in refs if ref not in tags], "tags": tags, "converts": []}
        )

    @staticmethod
    def _info(url: SplitResult, name: str, files: Files) -> Response:
        info = {
            "id": name.removeprefix("datasets/"),
            "sha": commit_of(files),
            "lastModified": TIME,
            "siblings": [{"rfilename": path} for path in files],
        }
        if expanded := [value for name, value in parse_qsl(url.query) if name == "expand"]:
            info = {name: info[name] for name in ["id", *expanded] if name in info}
        return json_response(info)

    def _tree(self, url: SplitResult, files: Files, folder: str, is_bucket: bool) -> Response:
        query = dict(parse_qsl(url.query))
        is_recursive = query.get("recursive", "").lower() == "true"
        prefix = f"{folder}/" if folder else ""
        entries = entries_of(files, is_bucket)
        listed = [
            entry
            for path, entry in sorted(entries.items())
            # A bucket matches the prefix as text, and has no folders in a recursive listing.
            if path.startswith(folder if is_bucket else prefix)
            and (is_recursive or "/" not in path[len(prefix) :])
            and not (is_bucket and entry["type"] == "directory" and (is_recursive or path == folder))
        ]
        if folder and not listed and not is_bucket:
            return error_response(404, "EntryNotFound")
        start = int(query.get("cursor", 0))
        end = start + min(int(query.get("limit", 1000)), self.page_size)
        link = f'<{self.next_page_host}{url.path}?{urlencode(query | {"cursor": end})}>; rel="next"'
        return 200, {"Link": link if end < len(listed) else None}, json.dumps(listed[start:end]).encode()

    def _file(self, request: Request, name: str, files: Files, path: str) -> Response:
        is_bucket = name.startswith("buckets/")
        if path not in files:
            return error_response(404, "EntryNotFound", X_Repo_Commit=commit_of(files))
        data = files[path]
        headers = {"X-Xet-Hash": xet_hash(data)} if is_bucket else {"X-Repo-Commit": commit_of(files)}
        tag = f'"{version_of(data)}"'
        if self.is_mirror:
            return self._send(request, headers | {"ETag": tag} if request.command == "HEAD" else {}, data)
        if is_bucket or len(data) >= LARGE_BYTES:
            link = f"/{version_of(data)}?signature={len(self.requests)}"
            self.links[link] = data, request.headers.get("Range")
            location = self.external_link(data) if self.external_link else self.cdn + link
            linked = {
                "Location": location,
                "X-Linked-Size": len(data),
                "X-Linked-Etag": None if is_bucket else tag,
            }
            return 302, {**headers, **linked}, b""
        if "/resolve-cache/" in request.path:
            return self._send(request, headers | {"ETag": tag}, data)
        kind = "" if name.startswith("datasets/") else "models/"
        location = f"/api/resolve-cache/{kind}{name}/{commit_of(files)}/{quote(path, safe='')}"
        return 307, headers | {"Location": location, "X-Linked-Etag": tag}, b""

    def _respond_as_cdn(self, request: Request) -> Response:
        self.cdn_requests.append(dict(request.headers))
        if self.is_down:
            return 503, {}, b"down"
        if request.path not in self.links:
            return 403, {}, b"expired"
        data, signed_range = self.links[request.path]
        if signed_range not in (None, request.headers.get("Range")):
            return 403, {}, b"Auth failed: invalid range"
        return self._send(request, {"ETag": '"of-the-cdn"'}, data)

    def _send(self, request: Request, headers: dict[str, str], data: bytes) -> Response:
        response = range_response(request, headers, self.alter(data))
        self.sent_bytes += len(response[2]) if request.command == "GET" else 0
        return response
