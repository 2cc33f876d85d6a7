"""What the benchmarks rest on: their checks of bytes, the pattern and TLS of the bucket, and the baseline."""

import os
import subprocess
from urllib.request import Request, urlopen

import pytest

from harness.baseline import baseline_programs
from harness.data import MIB
from harness.pattern import PAGE, PAGES, PatternObject
from harness.ranks import check_stream, load, save


def test_a_pattern_object_is_served_over_tls_past_the_end_of_the_pattern(
    start_bucket, start_daemon, folder, tmp_path
):
    shard = PatternObject("shard", PAGES * PAGE + 5)
    bucket = start_bucket()
    bucket.add_pattern_objects("data", [shard])
    bucket.use_tls(tmp_path)
    daemon = start_daemon(bucket)
    assert daemon.environment["AWS_ENDPOINT_URL"].startswith("https://")
    daemon.run("mount", "s3://data", folder)
    load(folder, shard)
    assert bucket.counts().bytes >= shard.size


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data[:MIB] + bytes([data[MIB] ^ 1]) + data[MIB + 1 :],
        lambda data: data[MIB:] + data[:MIB],
    ],
    ids=["short", "one bit", "out of order"],
)
def test_the_bucket_keeps_an_upload_that_differs_from_the_pattern_and_the_check_finds_it(
    start_bucket, tmp_path, damage
):
    shard = PatternObject("shard", 2 * MIB)
    save(tmp_path, shard)
    good = (tmp_path / shard.name).read_bytes()
    bucket = start_bucket()
    bucket.add_pattern_objects("data", [PatternObject("other", 1)])
    for name, data in (("good", good), ("damaged", damage(good))):
        urlopen(Request(f"{bucket.endpoint}/data/{name}", data, method="PUT")).close()
        assert bucket.get(f"data/{name}") == data
    with bucket.stream("data/good") as stream:
        check_stream(stream, shard)
    with bucket.stream("data/damaged") as stream, pytest.raises(ValueError, match="shard"):
        check_stream(stream, shard)


def test_a_baseline_is_built_once_from_its_commit(tmp_path):
    def commit(version):
        (tmp_path / "dev").write_text(
            '#!/bin/sh\ncd "$(dirname "$0")" && mkdir -p build/bin && touch build/bin/feedline-worker\n'
            f"echo {version} >> build/bin/feedline\n"
        )
        (tmp_path / "dev").chmod(0o755)
        git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-q"], ["add", "dev"], ["commit", "-qm", version]):
            subprocess.run([*git, *arguments], env={"PATH": os.environ["PATH"]}, check=True)

    commit("old")
    commit("new")
    programs = baseline_programs("HEAD~1", tmp_path)
    assert baseline_programs(" HEAD^ ", tmp_path) == programs
    assert (programs / "feedline").read_text() == "old\n"
    assert baseline_programs(f"{programs.parents[1]}/", tmp_path) == programs
    with pytest.raises(ValueError, match="v9 is neither a commit nor a folder"):
        baseline_programs("v9", tmp_path)
