"""Unchanged programs in a writable mount of MinIO. A second daemon must then see the same tree."""

import os
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest

from harness.hub import Repository, commit_of
from harness.programs import REPOSITORY, installed_program, isolated_environment
from support import JOBS, random_bytes, tree_of

pytestmark = pytest.mark.parametrize("workspace", ["s3 --read-write", "s3 --write-back"], indirect=True)

PREPARE = """
import sys, datasets
rows = datasets.load_dataset("json", data_files=sys.argv[1], split="train")
print(sum(rows.map(lambda row: {"double": 2 * row["number"]})["double"]))
"""


@pytest.fixture(autouse=True)
def _same_in_second_daemon(workspace):
    yield
    assert tree_of(workspace.mount_in_second_daemon()) == tree_of(workspace.folder)


def small_model():
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(vocab_size=500, n_embd=128, n_layer=2, n_head=2)).eval()


def same_weights(left, right):
    return left.keys() == right.keys() and all(left[name].equal(right[name]) for name in left)


@pytest.mark.slow
def test_two_processes_prepare_a_dataset_in_one_hf_home(workspace, minio, tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(f'{{"number": {number}}}\n' for number in range(5000)))
    environment = isolated_environment(minio.endpoint) | {"HF_HOME": str(workspace.folder / "hf")}
    command = [sys.executable, "-c", PREPARE, rows]
    jobs = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [job.communicate()[0] for job in jobs] == [f"{5000 * 4999}\n"] * 2
    assert len(list(workspace.folder.rglob("json-train.arrow"))) == 1


@pytest.mark.slow
def test_torch_and_transformers_save_and_load(workspace):
    import torch
    import torch.distributed.checkpoint as checkpoint

    root = workspace.folder
    for _ in range(2):
        model = small_model()
        model.save_pretrained(root / "model", max_shard_size="500kB")
        torch.save(model.state_dict(), root / "model.pt")
        checkpoint.save(model.state_dict(), checkpoint_id=root / "shards", no_dist=True)
    for location in (root, workspace.mount_in_second_daemon()):
        restored = small_model().state_dict()
        checkpoint.load(restored, checkpoint_id=location / "shards", no_dist=True)
        for loaded in (
            type(model).from_pretrained(location / "model").state_dict(),
            torch.load(location / "model.pt"),
            restored,
        ):
            assert same_weights(loaded, model.state_dict())


@pytest.mark.slow
def test_timm_keeps_its_best_checkpoints_by_hard_links(workspace):
    import torch
    from timm.utils import CheckpointSaver

    model = torch.nn.Linear(2200, 2200)
    optimizer = torch.optim.SGD(model.parameters())
    saver = CheckpointSaver(model, optimizer, checkpoint_dir=str(workspace.folder), max_history=2)
    for epoch, accuracy in enumerate([1, 4, 2, 3, 0]):
        torch.nn.init.constant_(model.weight, epoch)
        saver.save_checkpoint(epoch, accuracy)
    assert saver.can_hardlink
    saved = {
        path.name: torch.load(path)["state_dict"]["weight"].mean().item()
        for path in workspace.mount_in_second_daemon().iterdir()
    }
    assert saved == {
        "last.pth.tar": 4,
        "model_best.pth.tar": 1,
        "checkpoint-1.pth.tar": 1,
        "checkpoint-3.pth.tar": 3,
    }


@pytest.mark.slow
def test_lightning_keeps_its_last_checkpoints(workspace):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.demos.boring_classes import BoringModel

    callback = ModelCheckpoint(
        workspace.folder, "{epoch}", monitor="step", mode="max", save_top_k=2, save_last="link"
    )
    trainer = lightning.Trainer(
        default_root_dir=workspace.folder,
        callbacks=[callback],
        max_epochs=4,
        limit_train_batches=2,
        limit_val_batches=0,
        enable_progress_bar=False,
    )
    trainer.fit(BoringModel())
    saved = {
        path.name: torch.load(path)["epoch"] for path in workspace.mount_in_second_daemon().glob("*.ckpt")
    }
    assert saved == {"epoch=2.ckpt": 2, "epoch=3.ckpt": 3, "last.ckpt": 3}


@pytest.mark.slow
def test_orbax_delta_lake_lance_and_zarr_write_and_read(workspace, minio):
    def run(action, root):
        command = [installed_program("writers", "python"), JOBS / "table_and_array_writers.py", action, root]
        subprocess.run(command, env=isolated_environment(minio.endpoint), check=True)

    run("write", workspace.folder)
    run("check", workspace.mount_in_second_daemon())


@pytest.mark.slow
def test_pip_installs_and_upgrades_a_package(workspace, tmp_path):
    target = workspace.folder / "packages"
    for version in ("1", "2"):
        files = {f"sample/{name}.py": f"VERSION = {version}" for name in ("__init__", "one", "two")}
        information = f"sample-{version}.dist-info"
        files[f"{information}/METADATA"] = f"Metadata-Version: 2.1\nName: sample\nVersion: {version}\n"
        files[f"{information}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{information}/RECORD"] = ""
        with zipfile.ZipFile(tmp_path / f"sample-{version}-py3-none-any.whl", "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-index",
            "--upgrade",
            "--target",
            target,
        ]
        subprocess.run(
            [*command, wheel.filename], env={"HOME": tmp_path, "TMPDIR": workspace.folder}, check=True
        )
    code = "import sample.two; print(sample.two.VERSION)"
    other = workspace.mount_in_second_daemon() / "packages"
    assert subprocess.check_output([sys.executable, "-Bc", code], cwd=other) == b"2\n"


def test_snapshot_download_fills_a_cache_with_links(workspace, hub, tmp_path):
    model = small_model()
    model.save_pretrained(tmp_path / "model")
    files = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    hub.repositories["local/model"] = Repository({"main": files})
    variables = {"HF_HOME": str(workspace.folder), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    code = "import huggingface_hub as hub; hub.snapshot_download('local/model')"
    subprocess.run([sys.executable, "-c", code], env=hub.environment | variables, check=True)
    snapshot = workspace.mount_in_second_daemon() / "hub/models--local--model/snapshots" / commit_of(files)
    assert (snapshot / "model.safetensors").is_symlink()
    assert same_weights(type(model).from_pretrained(snapshot).state_dict(), model.state_dict())


def test_tensorboard_reads_a_log_while_it_is_written(workspace):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(workspace.folder / "run") as writer:
        reader = EventAccumulator(str(workspace.folder / "run"))
        for step in range(10):
            writer.add_scalar("loss", 1 / (step + 1), step)
            writer.flush()
            assert [event.step for event in reader.Reload().Scalars("loss")] == list(range(step + 1))


@pytest.mark.slow
def test_git_tar_and_rsync_copy_a_tree_with_its_modes_and_times(workspace, tmp_path):
    def run(program, *arguments):
        path = installed_program("clients", program)
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return subprocess.check_output(
            [path if path.exists() else program, *arguments], env=environment, text=True
        )

    original, root = tmp_path / "original", workspace.folder
    run("rsync", "-a", "--exclude=__pycache__", f"{REPOSITORY}/bench/", original)
    (original / "program").write_bytes(random_bytes(2_000_000))
    (original / "program").chmod(0o755)
    (original / "link").symlink_to("program")
    (original / "private").mkdir(0o700)
    for path in (original, *original.rglob("*")):
        os.utime(path, (0, 1_700_000_000 + len(path.name)), follow_symlinks=False)
    run("tar", "-C", tmp_path, "-cf", tmp_path / "archive.tar", "original")
    run("tar", "-C", root, "-xf", tmp_path / "archive.tar")
    run("rsync", "-a", f"{original}/", root / "synced")
    other = workspace.mount_in_second_daemon()
    for copy in (root / "original", root / "synced", other / "original", other / "synced"):
        assert tree_of(copy, times=True) == tree_of(original, times=True)
    assert run("rsync", "-ai", f"{original}/", other / "synced") == ""

    commit = ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qam", "Change"]
    for arguments in (["init", "-qb", "main"], ["add", "."], commit):
        run("git", "-C", original, *arguments)
    run("git", "clone", "-q", original, root / "clone")
    (root / "clone/program").write_text("changed")
    run("git", "-C", root / "clone", *commit)
    run("git", "-C", root / "clone", "gc", "-q")
    clone = workspace.mount_in_second_daemon() / "clone"
    assert run("git", "-C", clone, "fsck", "--full") == ""
    assert run("git", "-C", clone, "--no-optional-locks", "status", "--porcelain") == ""


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_keeps_its_transactions(workspace, journal):
    path = workspace.folder / "runs.db"
    with closing(sqlite3.connect(path)) as writer, closing(sqlite3.connect(path)) as reader:
        writer.execute(f"pragma journal_mode = {journal}")
        writer.execute("create table runs (number integer primary key, data blob)")
        for number in range(20):
            with writer:
                writer.execute("insert into runs values (?, ?)", (number, random_bytes(150_000, number)))
                writer.execute("delete from runs where number = ?", (number - 15,))
            assert reader.execute("select max(number) from runs").fetchone() == (number,)
    with closing(
        sqlite3.connect(f"file:{workspace.mount_in_second_daemon()}/runs.db?immutable=1", uri=True)
    ) as other:
        assert other.execute("pragma integrity_check").fetchone() == ("ok",)
        assert other.execute("select * from runs").fetchall() == [
            (n, random_bytes(150_000, n)) for n in range(5, 20)
        ]
