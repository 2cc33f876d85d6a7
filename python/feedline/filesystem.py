"""`feedline://NAME/PATH` for fsspec, and so for pandas and `datasets`. It needs no mount."""

import contextlib
import errno
import os
import urllib.parse
from collections.abc import Iterator
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import fsspec
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from feedline._s3_client import S3Client

Details = dict[str, Any]

# With S3's 10,000 parts, this allows a file of 312 GiB. A larger `block_size` allows more.
PART_BYTES = 32 << 20
READ_AHEAD_BYTES = 1 << 20


class FeedlineFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The named sources of a daemon.

    The daemon is the one at `url` with `token`, or the one that the variables of `feedline env` name, or else
    the local one. As in a bucket, a folder exists while it holds something. Only the daemon caches listings.
    """

    protocol = "feedline"

    def __init__(self, url: str | None = None, token: str | None = None, **options: object) -> None:
        super().__init__(**options)
        self.client = S3Client(url, token)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:  # noqa: ANN401
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    def ls(self, path: str, detail: bool = True, **_: object) -> list[Details] | list[str]:
        path = self._strip_protocol(path)
        if path:
            found = list(self._list_folder(path))
            entries = [entry for entry in found or [self.info(path)] if entry != _folder_details(path)]
        else:
            entries = [
                _folder_details(name.text or "") for name in self.client.request("GET", "").xml().iter("Name")
            ]
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path: str, **_: object) -> Details:
        path = self._strip_protocol(path)
        if "/" not in path:
            if path:
                self.client.request("GET", path, {"location": ""})
            return _folder_details(path)
        try:
            headers = self.client.request("HEAD", path).headers
        except FileNotFoundError:
            if next(self._list_folder(path, page_size=1), None) is None:
                raise
            return _folder_details(path)
        return _file_details(
            path, headers["Content-Length"], headers["ETag"], parsedate_to_datetime(headers["Last-Modified"])
        )

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path).get("mtime", 0)).astimezone()

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: object) -> bytes:
        if min(start or 0, end or 0) < 0:
            start, end, _step = slice(start, end).indices(self.size(path))
        return self.read_range(self._key(path), start or 0, end, {})

    def read_range(self, path: str, start: int, end: int | None, headers: dict[str, str]) -> bytes:
        if end is not None and end <= start:
            return b""
        if start > 0 or end is not None:
            headers = headers | {"Range": f"bytes={start}-{'' if end is None else end - 1}"}
        response = self.client.request("GET", path, headers=headers)
        return b"" if response.status == 416 else response.body

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **_: object) -> None:
        with self.open(path, "xb" if mode == "create" else "wb") as file:
            for start in range(0, len(value), PART_BYTES):
                file.write(value[start : start + PART_BYTES])

    def put_file(self, lpath: str, rpath: str, mode: str = "overwrite", **options: object) -> None:
        if mode == "create" and self.exists(rpath):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), rpath)
        super().put_file(lpath, rpath, **options)

    def cp_file(self, path1: str, path2: str, **_: object) -> None:
        original = urllib.parse.quote(os.fsencode(self._strip_protocol(path1)))
        with self._ignore_error_for_folder(path1):
            self.client.request("PUT", self._key(path2), headers={"x-amz-copy-source": original})

    def rm_file(self, path: str) -> None:
        self.client.request("DELETE", self._key(path))

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        for name in reversed(self.expand_path(path, recursive=recursive, maxdepth=maxdepth)):
            if "/" in name:
                self.client.request("DELETE", f"{name}/" if self.isdir(name) else name)

    def rmdir(self, path: str) -> None:
        if self.ls(path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        self.client.request("DELETE", f"{self._key(path)}/")

    def _open(
        self, path: str, mode: str = "rb", block_size: int | None = None, **options: object
    ) -> "FeedlineFile":
        if "x" in mode and self.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        default_size = READ_AHEAD_BYTES if mode == "rb" else PART_BYTES
        return FeedlineFile(self, self._key(path), mode, block_size or default_size, **options)

    def _key(self, path: str) -> str:
        key: str = self._strip_protocol(path)
        if "/" not in key:
            raise IsADirectoryError(errno.EISDIR, "a file is named as feedline://NAME/PATH", path)
        return key

    @contextlib.contextmanager
    def _ignore_error_for_folder(self, path: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, IsADirectoryError):
            if not self.isdir(path):
                raise

    def _list_folder(self, path: str, page_size: int = 1000) -> Iterator[Details]:
        """Yields a folder's entries.

        The folder's marker object, if it has one, is yielded as the folder itself.
        """
        name, _, folder = path.partition("/")
        query = {
            "list-type": 2,
            "encoding-type": "url",
            "delimiter": "/",
            "max-keys": page_size,
            "prefix": os.fsencode(folder and f"{folder}/"),
        }
        while True:
            page = self.client.request("GET", name, query).xml()
            for item in page.findall("CommonPrefixes") + page.findall("Contents"):
                key = urllib.parse.unquote(
                    item.findtext("Key", "") or item.findtext("Prefix", ""), errors="surrogateescape"
                )
                if key.endswith("/"):
                    yield _folder_details(f"{name}/{key[:-1]}")
                else:
                    modified = datetime.fromisoformat(item.findtext("LastModified", ""))
                    yield _file_details(
                        f"{name}/{key}", item.findtext("Size", ""), item.findtext("ETag", ""), modified
                    )
            query["continuation-token"] = page.findtext("NextContinuationToken")
            if not query["continuation-token"]:
                return


class FeedlineFile(AbstractBufferedFile):  # type: ignore[misc]
    """Reads one version of an object, or fails with ESTALE. A written file appears whole at its close."""

    _upload_id: str | None = None
    _only_block = b""

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None and self.writable():
            self.discard()
            self.closed = True
        self.close()

    def commit(self) -> None:
        condition = {"If-None-Match": "*"} if "x" in self.mode else {}
        if self._upload_id is None:
            self.fs.client.request("PUT", self.path, headers=condition, body=self._only_block)
            return
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
            for number, etag in enumerate(self._etags, 1)
        )
        try:
            self.fs.client.request(
                "POST",
                self.path,
                {"uploadId": self._upload_id},
                condition,
                f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode(),
            )
        except OSError:
            self.discard()
            raise

    def discard(self) -> None:
        if self._upload_id is not None:
            with contextlib.suppress(FileNotFoundError):
                self.fs.client.request("DELETE", self.path, {"uploadId": self._upload_id})
        self._upload_id = None

    def _fetch_range(self, start: int, end: int) -> bytes:
        return bytes(self.fs.read_range(self.path, start, end, {"If-Match": self.details["ETag"]}))

    def _initiate_upload(self) -> None:
        self._etags: list[str] = []
        if "a" in self.mode and self.fs.isfile(self.path):
            with self.fs.open(self.path) as old:
                while block := old.read(self.blocksize):
                    self._send_part(block)

    def _upload_chunk(self, final: bool = False) -> bool:
        if final and self._upload_id is None:
            self._only_block = self.buffer.getvalue()
        else:
            self._send_part(self.buffer.getvalue())
        if final and self.autocommit:
            self.commit()
        return True

    def _send_part(self, block: bytes) -> None:
        if self._upload_id is None:
            self._upload_id = (
                self.fs.client.request("POST", self.path, {"uploads": ""}).xml().findtext("UploadId")
            )
        query = {"uploadId": self._upload_id, "partNumber": len(self._etags) + 1}
        self._etags.append(self.fs.client.request("PUT", self.path, query, body=block).headers["ETag"])


def _folder_details(name: str) -> Details:
    return {"name": name, "type": "directory", "size": 0}


def _file_details(name: str, size: str, etag: str, modified: datetime) -> Details:
    return {"name": name, "type": "file", "size": int(size), "ETag": etag, "mtime": modified.timestamp()}


# For use from a checkout. An installed package is registered through its entry point.
fsspec.register_implementation("feedline", FeedlineFileSystem, clobber=True)
