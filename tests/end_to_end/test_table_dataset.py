"""feedline.torch.TableDataset."""

import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import feedline
from feedline._row_order import WINDOW_ROWS, Schedule, shuffled_rows
from feedline.torch import Ragged, TableDataset
from harness.flight import FlightClient
from harness.programs import REPOSITORY, free_ports, torchrun
from support import JOBS, kill_daemon, kill_worker
from tables import incompressible_table, table_of_many_types, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")

ROWS = 1003


@pytest.fixture
def load(daemon, objects, use_environment):
    def run(table):
        written = write_parquet(objects / "t.parquet", table, row_group_size=300)
        daemon.run("table", "load", "t", "s3://data/t.parquet")
        return written

    use_environment(daemon.environment)
    return run


def ids_of(batches):
    return [batch["id"].tolist() for batch in batches]


def in_order(ranks):
    """The rows of each step, rank by rank."""
    return [row for step in zip(*ranks, strict=True) for batch in step for row in batch]


@pytest.mark.parametrize("rows", [0, 1, 2, 1023, 1024, 1025, 5000, WINDOW_ROWS + 700])
def test_the_order_is_a_permutation_that_changes_with_seed_and_epoch(rows):
    orders = [shuffled_rows(np.arange(rows, dtype=np.uint64), rows, *key) for key in [(0, 0), (0, 1), (1, 0)]]
    assert all(np.array_equal(np.sort(order), np.arange(rows)) for order in orders)
    if rows > 2:
        assert len({order.tobytes() for order in orders}) == 3
        assert np.mean(np.diff(orders[0].astype(np.int64)) == 1) < 0.05


def test_the_order_that_saved_states_depend_on_never_changes():
    assert shuffled_rows(np.array([0, 1, 300_000, 10**10 - 1], np.uint64), 10**10, 7, 3).tolist() == [
        2732091775,
        2147241310,
        4875732420,
        3228537533,
    ]


def test_any_schedule_takes_each_position_once_and_starves_no_rank():
    for rows, start, size, ranks in itertools.product(range(30), (0, 3), (1, 2, 5), (1, 2, 4, 7)):
        schedule = Schedule(rows + start, start, size, ranks, drop_last=False)
        batches = [
            schedule.positions_of(step, rank) for step in range(schedule.steps) for rank in range(ranks)
        ]
        assert [position for batch in batches for position in batch] == list(range(start, start + rows))
        assert all((rows >= ranks) <= len(batch) <= max(size, 2) for batch in batches)
        even = Schedule(rows + start, start, size, ranks, drop_last=True)
        assert all(len(even.positions_of(step, ranks - 1)) == size for step in range(even.steps))


def test_each_type_becomes_what_a_model_takes(load):
    images = np.arange(600, dtype=np.float16).reshape(100, 2, 3)
    table = table_of_many_types(100).append_column(
        "image", pa.FixedShapeTensorArray.from_numpy_ndarray(images)
    )
    rows = load(
        table.append_column("vector", pa.array([[row, -row] for row in range(100)], pa.list_(pa.int16(), 2)))
    ).to_pylist()
    with pytest.raises(feedline.FeedlineError, match=r"'small' has nulls.*fill="):
        next(iter(TableDataset("t", 50)))

    fill = dict.fromkeys(["small", "big", "flag", "day", "at", "point"], 1)
    for batch in TableDataset("T", 32, fill=fill):
        own = [rows[row] for row in batch["id"]]
        for name in ("word", "blob", "price", "pairs"):
            assert batch[name] == [row[name] for row in own]
        for name in ("small", "big", "flag", "vector"):
            assert batch[name].tolist() == [1 if row[name] is None else row[name] for row in own]
        assert batch["score"].nan_to_num(-1).tolist() == [
            -1 if row["score"] is None else row["score"] for row in own
        ]
        assert batch["point"]["x"].tolist() == [row["point"]["x"] if row["point"] else 1 for row in own]
        assert torch.equal(batch["image"], torch.from_numpy(images[batch["id"]]))
        tokens = batch["tokens"]
        assert isinstance(tokens, Ragged)
        assert tokens.tolist() == [row["tokens"] or [] for row in own]
        assert tokens.padded(-1).tolist() == [
            [*row, *[-1] * (int(tokens.lengths.max()) - len(row))] for row in tokens.tolist()
        ]
        assert (batch["at"].dtype, tokens[-1].dtype) == (torch.int64, torch.int32)
        views = (batch["id"], batch["image"], tokens.values)
        assert len({tensor.untyped_storage().data_ptr() for tensor in views}) == 1


def test_the_order_and_a_resume_do_not_depend_on_the_ranks(load, monkeypatch):
    load({"id": range(ROWS)})
    alone = TableDataset("t", 64, seed=5)
    first = in_order([ids_of(alone)])
    assert sorted(first) == list(range(ROWS)) != first
    alone.set_epoch(1)
    order = in_order([ids_of(alone)])
    assert order != first

    ranks = [TableDataset("t", 25, seed=5, rank=rank, world_size=2) for rank in range(2)]
    for dataset in ranks:
        dataset.set_epoch(1)
    before = in_order([ids_of(itertools.islice(dataset, 7)) for dataset in ranks])
    assert ranks[0].state_dict() == ranks[1].state_dict()
    state = json.loads(json.dumps(ranks[0].state_dict()))

    resumed, after = TableDataset("t", 7, seed=5), []
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        resumed.load_state_dict(state)
        resumed.set_epoch(1)
        after.append(ids_of(resumed))
        assert len(after[-1]) == len(resumed)
    assert before + in_order(after) == order
    assert len(ids_of(resumed)) == len(resumed) == 48
    with pytest.raises(ValueError, match="seed"):
        resumed.load_state_dict(state | {"seed": 6})


@pytest.mark.parametrize(("context", "persistent"), [("fork", False), ("spawn", True)])
def test_workers_give_the_same_batches_after_the_parent_has_used_flight(load, daemon, context, persistent):
    load(incompressible_table(ROWS, width=4))
    FlightClient.of(daemon).read("t")
    dataset = TableDataset("t", 50)
    loader = DataLoader(
        dataset,
        None,
        num_workers=2,
        multiprocessing_context=context,
        persistent_workers=persistent,
        timeout=60,
    )
    dataset.set_epoch(3)
    expected = ids_of(dataset)
    assert ids_of(itertools.islice(loader, 5)) == expected[:5]
    with pytest.raises(feedline.FeedlineError, match="steps="):
        dataset.state_dict()
    state = dataset.state_dict(steps=5)
    dataset.set_epoch(4)
    assert ids_of(loader) == ids_of(dataset) != expected
    dataset.load_state_dict(state)
    assert ids_of(loader) == expected[5:]
    dataset.load_state_dict(state)
    assert ids_of(dataset) == expected[5:]
    assert ids_of(loader) == expected


def test_a_dataset_stays_on_its_version_and_reports_bad_arguments(load, daemon):
    load({"id": [1, 2], "x": [3, 4]})
    old = TableDataset("t", 1, shuffle=False, columns=["id"], rank=2, world_size=3)
    load({"id": [9]})
    assert [{name: column.tolist() for name, column in batch.items()} for batch in old] == [{"id": []}]
    with pytest.raises(ValueError, match="version"):
        TableDataset("t", 1, shuffle=False).load_state_dict(old.state_dict())
    for options, error, words in [
        ({"name": "u"}, feedline.FeedlineError, "no table"),
        ({"token": "guess"}, feedline.FeedlineError, "FEEDLINE_CLIENT_TOKEN"),
        ({"url": f"grpc://127.0.0.1:{free_ports(1)[0]}", "patience": 0}, feedline.FeedlineError, "127.0.0.1"),
        ({"columns": ["y"]}, ValueError, "no column 'y'"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"rank": 2, "world_size": 2}, ValueError, "no rank 2"),
    ]:
        with pytest.raises(error, match=words):
            TableDataset(**{"name": "t", "batch_size": 1} | options)


def test_an_epoch_goes_on_through_a_crash_and_the_loss_of_the_member_that_planned(
    cluster, bucket, objects, use_environment
):
    expected = write_parquet(
        objects / "t.parquet", incompressible_table(60_000), row_group_size=5000, use_dictionary=False
    )
    tokens = expected["tokens"].combine_chunks().values.to_numpy().reshape(60_000, -1)
    members = cluster.start(bucket)
    members[0].run("table", "load", "t", "s3://data/t.parquet")
    use_environment(members[0].client_environment())
    seen = []
    for step, batch in enumerate(TableDataset("t", 1000)):
        assert np.array_equal(batch["tokens"].padded(), tokens[batch["id"]])
        seen += batch["id"].tolist()
        {1: lambda: kill_worker(members[1]), 25: lambda: kill_daemon(members[0])}.get(step, int)()
    assert seen == shuffled_rows(np.arange(60_000, dtype=np.uint64), 60_000, 0, 0).tolist()


@pytest.mark.slow
def test_the_example_fine_tunes_on_two_ranks_and_resumes_on_one(start_daemon, bucket, tmp_path):
    daemon = start_daemon(bucket)
    environment = daemon.environment | {
        "FEEDLINE_BIN": os.path.dirname(daemon.program[0]),
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def run(ranks, steps):
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={ranks}",
            "--master-addr=127.0.0.1",
        ]
        command += [f"--master-port={free_ports(1)[0]}", REPOSITORY / "examples/fine_tune.py", "--model=tiny"]
        command += [f"--folder={tmp_path}/work", f"--steps={steps}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    first, second = run(2, 20), run(1, 3)
    assert first[-1]["loss"] < first[0]["loss"] * 0.8
    assert [step["rows"] for step in first + second] == [*range(16, 321, 16), 328, 336, 344]


def test_rows_are_what_a_collator_takes(load):
    load(
        {
            "id": pa.array(range(10), pa.int32()),
            "tokens": [[1] * row for row in range(10)],
            "word": list("abcdefghij"),
        }
    )
    rows = TableDataset("t", 4).rows()
    assert (len(rows), rows[-1]["word"], rows[3]["tokens"].tolist(), rows[3]["id"].dtype) == (
        10,
        "j",
        [1, 1, 1],
        torch.int64,
    )
    with pytest.raises(IndexError):
        rows[10]
    loader = DataLoader(
        TableDataset("t", 4, columns=["id"]).rows(), 4, num_workers=1, multiprocessing_context="fork"
    )
    assert ids_of(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


@pytest.mark.slow
def test_each_trainer_sees_each_row_once_in_an_epoch_and_in_a_new_order(load, tmp_path):
    rows = range(60)
    labels = pa.array([row % 3 for row in rows], pa.int32())
    load({"id": rows, "label": labels, "tokens": [[0.5] * (row % 4) for row in rows], "word": ["w"] * 60})
    subprocess.run([*torchrun(2), JOBS / "table_trainers.py", tmp_path], check=True)
    ranks = [json.loads((tmp_path / f"seen-{rank}").read_text()) for rank in range(2)]
    assert len(ranks[0]) == 4
    for trainer in ranks[0]:
        first, second = (
            ranks[0][trainer][part] + ranks[1][trainer][part] for part in (slice(30), slice(30, None))
        )
        assert sorted(first) == sorted(second) == list(rows), trainer
        assert first != second, trainer
