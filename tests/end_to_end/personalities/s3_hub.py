"""The S3 gateway of Hugging Face's Storage Buckets, and the CDN to which it redirects."""

import hashlib
import re
from contextlib import ExitStack

from harness.web import web_server
from personalities.s3_base import S3Store, no_such_bucket
from personalities.s3_protocol import ENCRYPTION, Call, S3Error, not_implemented
from proxy import CONDITIONS, Request

NAMESPACE = "team"

_FORBIDDEN_KEY = re.compile(r"^/|/\Z|//|\.\./|^\./|\.\.\Z|[\\\0]")
_PROXIED_CLIENTS = re.compile("aws-cli|botocore|aws-sdk-rust", re.IGNORECASE)


class HubGateway(S3Store):
    """After the Hub's page "S3 Compatibility". The page gives no errors, so all of them are assumed.

    - The endpoint's path is the namespace, and the bucket follows it.
    - GetObject redirects to a CDN, unless the User-Agent is that of aws-cli, botocore or the Rust SDK.
    - Only PutObject and the source of CopyObject take conditions. GetObject ignores If-Match.
    - There is no UploadPartCopy, no ListObjects, no aws-chunked body and no delimiter but "/".
    - A key can't end in "/", among other limits. User metadata, storage class and encryption are ignored.

    A CDN link serves the bytes that the object had at the redirect. The CDN logs `cdn_requests`, and refuses
    those with credentials. The page doesn't say which ETag the CDN sends, so `cdn_keeps_etag` chooses.
    """

    cdn_keeps_etag = True

    def __init__(self, proxy):
        super().__init__(proxy)
        self.environment["AWS_ENDPOINT_URL"] += f"/{NAMESPACE}"
        self.cdn_requests = []
        self._cdn_files = {}  # The bytes of each ETag.
        self._servers = ExitStack()

    def __enter__(self):
        self._cdn_url = self._servers.enter_context(web_server(self._respond_as_cdn))
        return self

    def __exit__(self, *_):
        self._servers.close()

    def key_of(self, host, path):
        if not path.startswith(f"/{NAMESPACE}/"):
            raise no_such_bucket()
        return self.key_after_bucket(path.removeprefix(f"/{NAMESPACE}/"))

    def respond(self, call):
        if call.operation in ("UploadPartCopy", "ListObjects") or call.is_aws_chunked:
            raise not_implemented()
        if call.query.get("delimiter", "") not in ("", "/"):
            raise S3Error(400, "InvalidArgument", "The delimiter must be /")
        if _FORBIDDEN_KEY.search(call.key):
            raise S3Error(400, "InvalidArgument", "Invalid object key")
        call.drop("x-amz-meta-", "x-amz-storage-class", "x-amz-tagging", ENCRYPTION)
        if call.operation != "PutObject":
            call.drop(*CONDITIONS)
        if call.operation == "GetObject" and not _PROXIED_CLIENTS.search(call.headers.get("user-agent", "")):
            return self._redirect(call.key)
        return super().respond(call)

    def _redirect(self, key):
        with self._lock:
            etag = self.forward(Call("HEAD", key))[1].get("Etag", "").strip('"')
            if etag not in self._cdn_files:
                status, headers, body = self.forward(Call("GET", key))
                if status != 200:
                    return status, headers, body
                etag = headers["Etag"].strip('"')
                self._cdn_files[etag] = body
        return 302, {"Location": f"{self._cdn_url}/{etag}?Signature=a%2Fb~"}, b""

    def _respond_as_cdn(self, handler):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        request = Request(handler.command, handler.path, headers, b"")
        self.cdn_requests.append(request)
        if "authorization" in headers or "x-amz-security-token" in headers:
            return self.refuse(request, S3Error(400, "InvalidArgument", "Only one auth mechanism allowed"))
        etag = request.url[1:].removesuffix("?Signature=a%2Fb~")
        if etag == request.url[1:] or etag not in self._cdn_files:
            return self.refuse(request, S3Error(403, "AccessDenied", "Access denied"))
        data = self._cdn_files[etag]
        sent = {"Etag": f'"{etag if self.cdn_keeps_etag else hashlib.sha256(etag.encode()).hexdigest()}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("range", ""))
        if not wanted:
            return 200, sent, data
        first, last = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
        if first >= len(data):
            return 416, {"Content-Range": f"bytes */{len(data)}"}, b""
        return 206, sent | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]
