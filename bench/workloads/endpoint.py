"""Warm GETs from the S3 endpoint and from nginx, by wrk. The endpoint checks each request's signature."""

import os
import re
import subprocess
import urllib.request
import zlib
from pathlib import Path
from urllib.parse import urlsplit

from harness.bucket import Bucket
from harness.daemon import Daemon
from harness.data import MIB, write_samples, write_weights
from harness.nginx import nginx
from harness.programs import installed_program
from harness.s3 import s3_client
from results import check_equal
from workloads.context import WorkloadContext

MEASURES = {"small": "Warm GETs of small objects (MB/s)", "large": "Warm GETs of large objects (MB/s)"}
CONNECTIONS = {"small": 16, "large": 4}
SECONDS = 5
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))

SCRIPT = """
local requests, index = {}, 0
function init(arguments)
  for target in io.lines(arguments[1]) do requests[#requests + 1] = wrk.format("GET", target) end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary)
  local errors = summary.errors.status + summary.errors.read
  io.write(string.format("result %d %.0f\\n", errors, summary.bytes / summary.duration))
end
"""


def endpoint(context: WorkloadContext) -> None:
    root = context.buckets / "data"
    keys = {"small": [f"small/{name}" for name in write_samples(root / "small", 20, 100)]}
    keys["large"] = [f"large/{number}.safetensors" for number in range(4)]
    for key in keys["large"]:
        write_weights(root / key, 8, 8 * MIB)
    os.sync()
    with (
        Bucket(context.buckets) as bucket,
        Daemon(context.scratch / "home", bucket.environment) as daemon,
        nginx(installed_program("peers", "nginx"), root, context.scratch / "nginx") as plain_url,
    ):
        daemon.run("source", "add", "data", "s3://data")
        daemon.run("preload", "feedline://data")
        s3 = s3_client(daemon.client_environment())
        for size, measure in MEASURES.items():
            signed = [
                s3.generate_presigned_url("get_object", {"Bucket": "data", "Key": key}) for key in keys[size]
            ]
            servers = {"Feedline": signed, "nginx": [f"{plain_url}/{key}" for key in keys[size]]}
            for label, urls in servers.items():
                check_equal(
                    [_checksum_at(url) for url in urls],
                    [zlib.crc32((root / key).read_bytes()) for key in keys[size]],
                    label,
                )
            for label, urls in [*servers.items()] * context.runs:
                context.results.add(measure, label, _rate(urls, CONNECTIONS[size], context.scratch))
            context.results.add_target(
                f"Warm GETs of {size} objects, against nginx",
                context.results.ratio_to(measure, "nginx"),
                at_least=0.8,
            )


def _checksum_at(url: str) -> int:
    with OPENER.open(url) as response:
        return zlib.crc32(response.read())


def _rate(urls: list[str], connections: int, scratch: Path) -> float:
    server = f"http://{urlsplit(urls[0]).netloc}"
    (scratch / "targets").write_text("".join(f"{url.removeprefix(server)}\n" for url in urls))
    (scratch / "wrk.lua").write_text(SCRIPT)
    command = [
        str(installed_program("peers", "wrk")),
        "-t1",
        f"-c{connections}",
        f"-d{SECONDS}",
        "-s",
        "wrk.lua",
        server,
        "--",
        "targets",
    ]
    errors, rate = re.findall(
        r"result (\d+) (\d+)", subprocess.check_output(command, cwd=scratch, text=True)
    )[0]
    check_equal(errors, "0", server)
    return float(rate)
