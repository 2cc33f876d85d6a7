"""`top`, the dashboard in a real browser, the metrics in a real Prometheus, and the log."""

import json
import os
import pty
import shutil
import stat
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from datetime import datetime

import pytest
from selenium import webdriver

from harness.programs import REPOSITORY, free_ports, is_listening, wait_until
from support import MIB, error_line, kill_worker, random_bytes, require

HTML_INJECTION = (
    """<img src=x onerror="document.title='taken'"><script>document.title='taken'<\\script>&amp;"""
)


def get(url, token=None, method="GET"):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers, method=method)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


@pytest.fixture
def browser(tmp_path):
    require(
        shutil.which("chromium") and shutil.which("chromedriver"), "the packages chromium and chromium-driver"
    )
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += [
        "disable-component-update",
        "disable-sync",
        "no-proxy-server",
        f"user-data-dir={tmp_path}/browser",
    ]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.mark.slow
def test_the_dashboard_is_live_and_shows_names_as_text(bucket, cluster, browser, tmp_path):
    bucket.put(f"data/{HTML_INJECTION}/file", random_bytes(3 * MIB))
    first, second = cluster.start(bucket, 2)
    folder = tmp_path / HTML_INJECTION
    first.run("mount", f"s3://data/{HTML_INJECTION}", folder)
    opener = tmp_path / "opener"
    opener.write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/arguments.new; mv {tmp_path}/arguments.new {tmp_path}/arguments'
    )
    opener.chmod(0o755)
    link = first.run("dashboard", BROWSER=str(opener)).strip()
    wait_until((tmp_path / "arguments").exists, "the browser")
    redirect_page = (tmp_path / "arguments").read_text().strip()
    assert link.split("token=")[1] not in redirect_page
    assert stat.S_IMODE(os.stat(redirect_page).st_mode) == 0o600

    def text_of(selector):
        return "".join(element.text for element in browser.find_elements("css selector", selector))

    def coloured_pixels():
        return browser.execute_script("""
            const plot = document.querySelector(".rates");
            const { data } = plot.getContext("2d").getImageData(0, 0, plot.width, plot.height);
            const isColour = (red, at) => data[at + 3] > 0 && Math.abs(red - data[at + 2]) > 60;
            return data.filter((red, at) => at % 4 == 0 && isColour(red, at)).length;
        """)

    browser.get(f"file://{redirect_page}")
    wait_until(lambda: text_of("#mounts"), "the page")
    assert f"s3://data/{HTML_INJECTION} on {folder}" in text_of("#mounts h3")
    assert all(member.status()["endpoint"] in text_of("#members") for member in (first, second))
    idle = coloured_pixels()

    (folder / "file").read_bytes()
    wait_until(lambda: coloured_pixels() > idle + 100, "the plot", interval=0.1)
    wait_until(lambda: f"data/{HTML_INJECTION}/" in text_of("#cached"), "what is cached", interval=0.1)
    assert "3.0 MiB" in text_of("#cached")
    assert browser.title == "Feedline"
    assert browser.find_elements("css selector", "main img, main script") == []
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []

    first.run("unmount", folder)
    wait_until(lambda: not text_of("#mounts"), "the mount to disappear", interval=0.1)
    first.run("stop")
    wait_until(lambda: "doesn't answer" in text_of("#problem"), "the notice", interval=0.1)


def test_only_the_monitor_token_opens_the_routes_and_it_opens_nothing_else(daemon):
    link = daemon.run("dashboard").strip()
    url, token = daemon.status()["endpoint"], (daemon.home / "monitor-token").read_text().strip()
    client_token = daemon.client_environment()["FEEDLINE_CLIENT_TOKEN"]
    for name in ("dashboard", "status", "metrics", "cached"):
        assert [get(f"{url}/-/{name}", given)[0] for given in (None, client_token, token[:-1], token)] == [
            401,
            401,
            401,
            200,
        ]
    assert get(f"{url}/-/Metrics/", token)[0] == 200
    assert get(f"{url}/-/other", token)[0] == 404
    assert get(f"{url}/-/status", token, "DELETE")[0] == 405
    assert get(f"{url}/", token)[0] in (401, 403)
    assert token not in get(f"{url}/-/status", token)[1] + daemon.run("status", "--json") + daemon.log()
    kill_worker(daemon)
    assert "<title>Feedline</title>" in get(link)[1]
    daemon.run("stop")
    assert daemon.run("dashboard").strip() == link


def test_prometheus_takes_the_metrics_and_answers_each_query_of_the_grafana_dashboard(
    bucket, start_daemon, tmp_path
):
    require(shutil.which("prometheus") and shutil.which("promtool"), "the package prometheus")
    bucket.put("data/file", b"12345")
    daemon = start_daemon(bucket, monitor_token="chosen")
    folder = tmp_path / os.fsdecode(b'a "b"\n\\ \xff')
    daemon.run("mount", "s3://data", folder)
    (folder / "file").read_bytes()
    endpoint = daemon.status()["endpoint"]
    metrics = get(f"{endpoint}/-/metrics", "chosen")[1]
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)

    job = {
        "job_name": "feedline",
        "metrics_path": "/-/metrics",
        "scrape_interval": "500ms",
        "authorization": {"credentials_file": str(daemon.home / "monitor-token")},
        "static_configs": [{"targets": [endpoint.removeprefix("http://")]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    (port,) = free_ports(1)

    def values_of(query):
        query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
        status, body = get(f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        return [series["value"][1] for series in json.loads(body)["data"]["result"]] if status == 200 else []

    command = [
        "prometheus",
        f"--web.listen-address=127.0.0.1:{port}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--log.level=error",
    ]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            wait_until(lambda: is_listening(port) and values_of("rate(up[1m])"), "two scrapes", interval=0.1)
            assert values_of("feedline_mount_read_bytes_total") == ["5"]
            panels = json.loads((REPOSITORY / "deploy/grafana/feedline.json").read_text())["panels"]
            queries = [target["expr"] for panel in panels for target in panel["targets"]]
            assert [query for query in queries if not values_of(query)] == []
        finally:
            server.terminate()


def test_top_draws_over_itself_on_a_terminal_and_no_name_moves_the_cursor(bucket, daemon, tmp_path):
    bucket.put("data/file", b"bytes")
    daemon.run("mount", "s3://data", tmp_path / "a\x1b[2Jb")
    assert daemon.run("top", "-n", "2", "--interval", "100ms").count("Why  ") == 2
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*daemon.program, "top"], env=daemon.environment, stdout=theirs, stderr=theirs
    ) as top:
        shown = b""
        while shown.count(b"\x1b[J") < 2:
            shown += os.read(ours, 4096)
        daemon.run("stop")
    os.close(ours)
    os.close(theirs)
    assert shown.startswith(b"\x1b[HWorker")
    assert b"\x1b[2J" not in shown
    assert top.returncode == 1
    assert "--interval" in error_line(daemon.try_run("top", "--interval", "1ms"), 2)
    assert "--count" in error_line(daemon.try_run("top", "--count", "0"), 2)


def test_the_log_is_json_on_request(bucket, start_daemon, tmp_path):
    bucket.put("data/file", b"bytes")
    daemon = start_daemon(bucket, log_format=" JSON ")
    daemon.run("mount", "s3://data", tmp_path / 'a\n"b"')
    daemon.run("preload", "s3://data")
    (pack,) = daemon.home.glob("cache/data*/*/*")
    pack.write_bytes(b"wrong")
    (tmp_path / 'a\n"b"/file').read_bytes()
    lines = [json.loads(line) for line in daemon.log().splitlines()]
    assert {(line["process"], line["level"]) for line in lines} == {
        ("supervisor", "info"),
        ("worker", "warning"),
    }
    assert any("mounted" in line["message"] for line in lines)
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    daemon.run("stop")
    assert "neither text nor json" in error_line(daemon.try_run("serve", "--log-format", "xml"), 2)
