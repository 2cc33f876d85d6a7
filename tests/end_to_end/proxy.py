"""A proxy between Feedline and an object store, which imitates faulty networks and S3-compatible services."""

import http.client
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.web import web_server

CONDITIONS = ("if-match", "if-none-match")

# The proxy sets these response headers itself.
_HOP_BY_HOP_HEADERS = ("Connection", "Date", "Keep-Alive", "Server", "Transfer-Encoding")


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str]  # Names are in lower case.
    body: bytes

    @property
    def is_write(self):
        return self.method not in ("GET", "HEAD")

    def drop(self, *names):
        """Removes these headers from a write, as if the object store ignored them."""
        if self.is_write:
            self.headers = {name: value for name, value in self.headers.items() if name not in names}


def s3_error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>refused</Message></Error>".encode()


class _Signer(S3SigV4Auth):
    def __init__(self, payload_digest):
        super().__init__(Credentials("local", "local-secret"), "s3", "us-east-1")
        self._payload_digest = payload_digest

    def payload(self, _):
        return self._payload_digest


class Proxy:
    """A test sets `intercept`, which gets each request and returns its response, and may call `forward`."""

    def __init__(self, server):
        self._server = server
        self.intercept = self.forward
        self.requests = []
        self.environment = {}

    def respond(self, handler):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        request = Request(handler.command, handler.path, headers, handler.body)
        if len(request.body) < int(headers.get("content-length", 0)):
            return s3_error(400, "IncompleteBody")  # The client has given up.
        self.requests.append(Request(request.method, request.url, dict(headers), b""))
        return self.intercept(request)

    def forward(self, request, *, sign=False):
        """Returns the object store's response. A request to S3 whose headers were changed needs `sign`."""
        headers = request.headers
        if sign:
            unsigned = {name: value for name, value in headers.items() if name != "authorization"}
            signed = AWSRequest(request.method, f"http://{headers['host']}{request.url}", unsigned)
            _Signer(headers["x-amz-content-sha256"]).add_auth(signed)
            headers = dict(signed.headers)
        connection = http.client.HTTPConnection(urlsplit(self._server.endpoint).netloc)
        try:
            connection.request(request.method, request.url, request.body, headers)
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        passed = {name.title(): value for name, value in response.getheaders()}
        return (
            response.status,
            {name: value for name, value in passed.items() if name not in _HOP_BY_HOP_HEADERS},
            body,
        )


@contextmanager
def proxy_in_front_of(server):
    """Yields a Proxy, whose `environment` names it in place of the server."""
    proxy = Proxy(server)
    with web_server(proxy.respond) as url:
        direct = "http://" + urlsplit(server.endpoint).netloc
        proxy.environment = {name: value.replace(direct, url) for name, value in server.environment.items()}
        yield proxy
