"""A minimal client of the daemon's S3 endpoint, for the fsspec file system."""

import errno
import http.client
import os
import ssl
import threading
import time
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass
from xml.etree import ElementTree

from feedline._commands import env

# Seconds before each retry. A restart of the daemon's worker breaks the open connections.
RETRY_DELAYS = (0, 0.1, 0.5, 1, 2, 4)
ERRNOS = {403: errno.EACCES, 404: errno.ENOENT, 400: errno.EINVAL, 412: errno.ESTALE, 507: errno.ENOSPC}


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def xml(self) -> ElementTree.Element:
        root = ElementTree.fromstring(self.body.lstrip())
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root


class S3Client:
    """Each thread of each process has its own connection."""

    def __init__(self, url: str | None, token: str | None) -> None:
        given = {"S3_ENDPOINT_URL": url, "FEEDLINE_CLIENT_TOKEN": token}
        variables = dict(os.environ) | {name: value for name, value in given.items() if value}
        if not all(name in variables for name in given):
            if url or token:
                raise ValueError("url and token go together. Give both, or neither")
            variables = env()
        self._url = urllib.parse.urlsplit(variables["S3_ENDPOINT_URL"])
        self._authorization = f"Bearer {variables['FEEDLINE_CLIENT_TOKEN']}"
        self._ca_file = variables.get("AWS_CA_BUNDLE")
        self._local = threading.local()

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Response:
        """Raises the OSError that fits an error response. A range beyond the end (416) is no error."""
        target = f"/{urllib.parse.quote(os.fsencode(path))}?{urllib.parse.urlencode(query or {})}"
        for delay in (*RETRY_DELAYS, None):
            try:
                response = self._request_once(
                    method, target, {"Authorization": self._authorization, **(headers or {})}, body
                )
                if response.status != 503 or delay is None:
                    break
            except (ConnectionError, http.client.HTTPException, ssl.SSLEOFError):
                if delay is None:
                    raise
            time.sleep(delay or 0)
        # A long copy or upload sends status 200 early, and reports a later error in the body.
        is_late_error = method != "GET" and response.body.lstrip().startswith(b"<Error>")
        if (response.status >= 400 and response.status != 416) or is_late_error:
            code = ERRNOS.get(response.status, errno.EIO)
            code = errno.EEXIST if code == errno.ESTALE and "If-None-Match" in (headers or {}) else code
            raise OSError(
                code, response.xml().findtext("Message") if response.body else os.strerror(code), path
            )
        return response

    def _request_once(
        self, method: str, target: str, headers: dict[str, str], body: bytes | None
    ) -> Response:
        if getattr(self._local, "process", None) != os.getpid():
            self._local.process, self._local.connection = os.getpid(), self._connect()
        connection: http.client.HTTPConnection = self._local.connection
        try:
            connection.request(method, target, body, headers)
            raw = connection.getresponse()
            return Response(raw.status, raw.headers, raw.read())
        except BaseException:
            connection.close()
            raise

    def _connect(self) -> http.client.HTTPConnection:
        if self._url.scheme == "https":
            return http.client.HTTPSConnection(
                self._url.netloc, context=ssl.create_default_context(cafile=self._ca_file)
            )
        return http.client.HTTPConnection(self._url.netloc)
