"""Writes with each library beneath a folder, or checks what was written there."""

import sys
from pathlib import Path

import deltalake
import lance
import numpy as np
import orbax.checkpoint as orbax
import pyarrow as pa
import zarr

STEPS = 3
ARRAY = np.arange(400 * 400).reshape(400, 400)


def rows(step):
    return pa.table({"number": range(100 * step, 100 * (step + 1))})


def write(root):
    with orbax.CheckpointManager(
        root / "orbax", options=orbax.CheckpointManagerOptions(max_to_keep=2)
    ) as manager:
        for step in range(STEPS):
            manager.save(step, args=orbax.args.StandardSave({"weights": ARRAY + step}))
    for step in range(STEPS):
        deltalake.write_deltalake(root / "delta", rows(step), mode="append")
        lance.write_dataset(rows(step), root / "lance", mode="append" if step else "create")
    table = deltalake.DeltaTable(root / "delta")
    table.delete("number < 10")
    table.optimize.compact()
    table.create_checkpoint()
    dataset = lance.dataset(root / "lance")
    dataset.delete("number < 10")
    dataset.optimize.compact_files()
    array = zarr.create_array(root / "zarr", shape=ARRAY.shape, chunks=(50, 50), dtype=ARRAY.dtype)
    array[:] = 0
    array[:] = ARRAY
    array.attrs["complete"] = True


def check(root):
    with orbax.CheckpointManager(root / "orbax") as manager:
        assert manager.all_steps() == [STEPS - 2, STEPS - 1]
        restored = manager.restore(STEPS - 1, args=orbax.args.StandardRestore({"weights": ARRAY}))
    assert (restored["weights"] == ARRAY + STEPS - 1).all()
    for table in (
        deltalake.DeltaTable(root / "delta").to_pyarrow_table(),
        lance.dataset(root / "lance").to_table(),
    ):
        assert sorted(table["number"].to_pylist()) == list(range(10, 100 * STEPS))
    array = zarr.open_array(root / "zarr", mode="r")
    assert (array[:] == ARRAY).all()
    assert array.attrs["complete"]


if sys.argv[1] == "write":
    write(Path(sys.argv[2]))
check(Path(sys.argv[2]))
