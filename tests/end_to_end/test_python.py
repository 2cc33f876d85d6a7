"""The Python package: its commands, and its fsspec file system."""

import os
import pickle
import shutil
import subprocess
import sys
from datetime import timedelta

import fsspec
import pytest
from fsspec.tests import abstract

import feedline
from feedline.filesystem import FeedlineFileSystem
from harness.daemon import Daemon
from harness.programs import REPOSITORY, wait_until
from support import MIB, errno_of, kill_worker, random_bytes


@pytest.fixture
def user_daemon(objects, start_bucket, start_daemon, use_environment):
    (objects / "set").mkdir()
    for name in ("a", "b"):
        (objects / "set" / name).write_bytes(random_bytes(4 * MIB))
    bucket = start_bucket(rate="8MB")
    daemon = start_daemon(bucket)
    daemon.bucket = bucket
    use_environment(daemon.environment)
    return daemon


def test_a_mount_lasts_for_its_block(user_daemon):
    with feedline.mount("s3://data/set", ttl=timedelta(minutes=5)) as path:
        assert sorted(os.listdir(path)) == ["a", "b"]
        assert [(mount["path"], mount["ttl_seconds"]) for mount in feedline.status()["mounts"]] == [
            (str(path), 300)
        ]
    assert not path.exists()
    with pytest.raises(feedline.FeedlineError, match="nothing there"):
        feedline.mount("s3://data/typo")


def test_leaving_a_writable_mount_waits_for_its_writes(user_daemon, folder):
    with feedline.mount("s3://data/out", folder, write_back=True) as path:
        (path / "result").write_text("done")
    assert user_daemon.bucket.get("data/out/result") == b"done"
    assert os.listdir(folder) == []


def test_a_preload_reports_and_can_be_interrupted(user_daemon, capsys):
    def interrupt(progress):
        if progress.surveyed:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        feedline.preload("s3://data/set", progress=interrupt)
    wait_until(lambda: not feedline.status()["preloads"], "the preload to end")
    done = feedline.preload("s3://data/set", paths=["a"], pin=True)
    assert (done.files, done.bytes, done.done_bytes) == (1, 4 * MIB, 4 * MIB)
    assert "100%" in capsys.readouterr().err
    with pytest.raises(feedline.FeedlineError, match="not in the source"):
        feedline.preload("s3://data/set", paths=["c"], progress=False)


@pytest.mark.slow
def test_pandas_and_datasets_read_with_no_mount_and_no_import(user_daemon, tmp_path):
    """The package is installed, so that fsspec finds it by its entry point."""
    user_daemon.run("source", "add", "work", "s3://data/work", "--read-write")
    shutil.copytree(REPOSITORY / "python", tmp_path / "package")
    install = [
        "install",
        "--quiet",
        "--no-index",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        tmp_path / "package",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert (tmp_path / "site/feedline/py.typed").exists()
    code = """if True:
        import datasets, pandas
        for part in range(2):
            pandas.DataFrame({"number": range(1000)}).to_parquet(f"feedline://work/table/{part}.parquet")
        print(len(pandas.read_parquet("feedline://work/table")))
        for streaming in (False, True):
            files = "feedline://work/table/*.parquet"
            rows = datasets.load_dataset("parquet", data_files=files, split="train", streaming=streaming)
            print(sum(row["number"] for row in rows))
    """
    variables = {"PYTHONPATH": str(tmp_path / "site"), "HF_HOME": str(tmp_path / "hf")}
    variables |= {"HF_HUB_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables, text=True)
    assert output.split() == ["2000", "999000", "999000"]


def test_files_are_whole_keep_their_version_and_outlive_the_worker(user_daemon):
    user_daemon.run("source", "add", "work", "s3://data/work", "--read-write")
    fs = pickle.loads(pickle.dumps(fsspec.filesystem("feedline", skip_instance_cache=True)))
    data = random_bytes(3 * MIB)
    with fs.open("work/a b+c", "wb", block_size=MIB) as file:
        for start in range(0, len(data), MIB):
            file.write(data[start : start + MIB])
            kill_worker(user_daemon)
    with fs.open("work/a b+c", "ab") as file:
        file.write(b"end")
    assert fs.cat_file("feedline://work/a b+c", -5) == data[-2:] + b"end"
    with fs.open("work/a b+c") as file:
        assert file.read(10) == data[:10]
        fs.pipe("work/a b+c", data[::-1])
        assert errno_of(file.read) == "ESTALE"

    def fail_half_way():
        with fs.open("work/broken", "wb", block_size=MIB) as file:
            file.write(data)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail_half_way()
    assert fs.find("work") == ["work/a b+c"]
    assert fs.ls("", detail=False) == ["work"]
    assert errno_of(lambda: fs.ls("missing")) == errno_of(lambda: fs.open("work/missing")) == "ENOENT"


class TestFsspecConformance(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractPipeTests,
    abstract.AbstractOpenTests,
    abstract.AbstractFixtures,
):
    """fsspec's own suite."""

    @pytest.fixture(scope="class")
    @classmethod
    def fs(cls, minio, tmp_path_factory):
        minio.fill("abstract", {})
        with Daemon(tmp_path_factory.mktemp("home"), minio.environment) as daemon:
            daemon.run("source", "add", "work", "s3://abstract", "--read-write")
            variables = daemon.client_environment()
            yield FeedlineFileSystem(variables["S3_ENDPOINT_URL"], variables["FEEDLINE_CLIENT_TOKEN"])

    @pytest.fixture
    def fs_path(self):
        return "work"

    @pytest.fixture
    def supports_empty_directories(self):
        return False
