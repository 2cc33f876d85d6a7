"""A web server whose responses come from one function."""

import http.server
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

# A status, headers and a body. A header whose value is None is left out.
type Response = tuple[int, Mapping[str, object], bytes]


class Request(http.server.BaseHTTPRequestHandler):
    """Passes itself to its server's `respond`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "WebServer"

    def do_GET(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.respond(self)
        self.send_response_only(status)
        defaults = {"Server": self.version_string(), "Date": self.date_time_string()}
        for name, value in {**defaults, "Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.close_connection = self.close_connection or ("Content-Length", None) in headers.items()
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *_: object) -> None:
        pass


class WebServer(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    respond: Callable[[Request], Response]


@contextmanager
def web_server(respond: Callable[[Request], Response], host: str = "127.0.0.1") -> Iterator[str]:
    """Yields the URL of a server that calls `respond`."""
    with WebServer((host, 0), Request) as server:
        server.respond = respond
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()


def range_response(request: Request, headers: Mapping[str, object], data: bytes) -> Response:
    if requested := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
        first, last = int(requested[1]), min(int(requested[2] or len(data)), len(data) - 1)
        return 206, {**headers, "Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]
    return 200, headers, data
