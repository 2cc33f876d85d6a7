"""A stand-in for the Hugging Face Hub: the routes that read a repository, and a CDN on another host."""

import hashlib
import json
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from harness.programs import isolated_environment
from support import web_server

LARGE_BYTES = 10_000
TOKEN = "hf_local"
API = re.compile(
    r"/api/(models|datasets)/([^/]+/[^/]+)(?:/(auth-check|revision|tree)(?:/([^/]+)(?:/(.*))?)?)?"
)
FILE = re.compile(
    r"/(?:api/resolve-cache/(?:models/)?)?((?:datasets/)?[^/]+/[^/]+)/(?:resolve/)?([^/]+)/(.+)"
)


@dataclass
class Repository:
    revisions: dict = field(default_factory=lambda: {"main": {}})
    gated: bool = False
    private: bool = False
    history: list = field(default_factory=list)

    def push(self, files):
        """Moves `main` to a new commit. The earlier commit stays readable."""
        self.history.append(self.revisions["main"])
        self.revisions["main"] = files

    def files_at(self, revision):
        by_commit = {commit_of(files): files for files in [*self.history, *self.revisions.values()]}
        return (by_commit | self.revisions).get(revision)


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def commit_of(files):
    return git_hash(repr(sorted((path, hash(data)) for path, data in files.items())).encode())


def error_response(status, code):
    return status, {"X-Error-Code": code, "X-Error-Message": code}, json.dumps({"error": code}).encode()


def range_response(request, headers, data):
    if requested := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
        first, last = int(requested[1]), min(int(requested[2] or len(data)), len(data) - 1)
        return 206, headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]
    return 200, headers, data


class Hub(ExitStack):
    def __init__(self):
        super().__init__()
        self.repositories = {}
        self.page_size = 1000
        self.is_mirror = False
        self.requests = []
        self.cdn_requests = []
        self.links = {}
        self.endpoint = self.enter_context(web_server(self.respond))
        self.next_page_host = self.endpoint
        self.cdn = self.enter_context(web_server(self._respond_as_cdn)).replace("127.0.0.1", "localhost")
        self.environment = isolated_environment(self.endpoint)

    def respond(self, request):
        self.requests.append(request.path)
        url = urlsplit(request.path)
        if api := API.fullmatch(url.path):
            name, route, revision, path = (
                ("datasets/" if api[1] == "datasets" else "") + api[2],
                *api.groups()[2:],
            )
        else:
            route, (name, revision, path) = "file", FILE.fullmatch(url.path).groups()
        repository = self.repositories.get(name)
        has_token = request.headers.get("Authorization") == f"Bearer {TOKEN}"
        if repository is None or (repository.private and not has_token):
            return error_response(404 if has_token else 401, "RepoNotFound")
        if repository.gated and not has_token and route in ("auth-check", "file"):
            return error_response(401, "GatedRepo")
        files = repository.files_at(unquote(revision or "main"))
        if files is None:
            return error_response(404, "RevisionNotFound")
        if route == "file":
            return self._file(request, name, files, unquote(path))
        if route == "tree":
            return self._tree(url, files, unquote(path or ""))
        siblings = [{"rfilename": path} for path in files]
        info = {
            "id": api[2],
            "sha": commit_of(files),
            "lastModified": "2024-05-06T07:08:09.000Z",
            "siblings": siblings,
        }
        if expanded := [value for name, value in parse_qsl(url.query) if name == "expand"]:
            info = {name: info[name] for name in ["id", *expanded]}
        return 200, {}, json.dumps(info).encode()

    def _tree(self, url, files, folder):
        query = dict(parse_qsl(url.query))
        prefix = f"{folder}/" if folder else ""
        entries = {}
        for path, data in files.items():
            if path.startswith(prefix):
                entries[path] = {"type": "file", "path": path, "size": len(data), "oid": git_hash(data)}
                if len(data) >= LARGE_BYTES:
                    entries[path] |= {"oid": git_hash(path.encode())}
                    entries[path]["lfs"] = {
                        "oid": hashlib.sha256(data).hexdigest(),
                        "size": len(data),
                        "pointerSize": 130,
                    }
                while "/" in path[len(prefix) :]:
                    path = path.rpartition("/")[0]
                    entries[path] = {
                        "type": "directory",
                        "path": path,
                        "size": 0,
                        "oid": git_hash(path.encode()),
                    }
        if folder and not entries:
            return error_response(404, "EntryNotFound")
        is_recursive = query.get("recursive", "").lower() == "true"
        listed = [entries[path] for path in sorted(entries) if is_recursive or "/" not in path[len(prefix) :]]
        start = int(query.get("cursor", 0))
        end = start + min(int(query.get("limit", 1000)), self.page_size)
        link = f'<{self.next_page_host}{url.path}?{urlencode(query | {"cursor": end})}>; rel="next"'
        return 200, {"Link": link if end < len(listed) else None}, json.dumps(listed[start:end]).encode()

    def _file(self, request, name, files, path):
        if path not in files:
            return error_response(404, "EntryNotFound")
        data, headers = files[path], {"X-Repo-Commit": commit_of(files)}
        digest = hashlib.sha256(data).hexdigest() if len(data) >= LARGE_BYTES else git_hash(data)
        if self.is_mirror:
            return range_response(
                request, headers | {"ETag": f'"{digest}"'} if request.command == "HEAD" else {}, data
            )
        if len(data) >= LARGE_BYTES:
            link = f"/{digest}?signature={len(self.requests)}"
            self.links[link] = data
            return (
                302,
                headers
                | {"Location": self.cdn + link, "X-Linked-Etag": f'"{digest}"', "X-Linked-Size": len(data)},
                b"",
            )
        if "/resolve-cache/" in request.path:
            return range_response(request, headers | {"ETag": f'"{git_hash(data)}"'}, data)
        kind = "" if name.startswith("datasets/") else "models/"
        location = f"/api/resolve-cache/{kind}{name}/{commit_of(files)}/{quote(path, safe='')}"
        return 307, headers | {"Location": location, "X-Linked-Etag": f'"{git_hash(data)}"'}, b""

    def _respond_as_cdn(self, request):
        self.cdn_requests.append(dict(request.headers))
        if request.path not in self.links:
            return 403, {}, b"expired"
        return range_response(request, {"ETag": '"of-the-cdn"'}, self.links[request.path])
