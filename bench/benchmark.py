"""Compares Feedline with other tools, and prints medians and ratios. docs/benchmarks.md has the method."""

import argparse
import pkgutil
import tempfile
from pathlib import Path

import compared_tools
from harness.baseline import baseline_programs
from harness.programs import REPOSITORY
from results import Results
from workloads.context import WorkloadContext

# Each is imported only if it runs, so that the others' packages need not be installed.
WORKLOADS = {
    "vit": "training:vit",
    "accelerator": "training:accelerator",
    "manifest": "loaders:manifest",
    "audio": "loaders:audio",
    "tokens": "loaders:tokens",
    "lmdb": "loaders:lmdb",
    "hdf5": "loaders:hdf5",
    "video": "loaders:video",
    "shards": "loaders:shards",
    "shuffled-shards": "loaders:shuffled_shards",
    "lightning": "loaders:lightning",
    "accelerate": "loaders:accelerate",
    "images": "images:images",
    "guesses": "guesses:guesses",
    "weights": "weights:weights",
    "model-ranks": "ranks:model_ranks",
    "model-reader": "ranks:model_reader",
    "model-preload": "ranks:model_preload",
    "model-checkpoint": "ranks:model_checkpoint",
    "ranks": "ranks:unscaled_ranks",
    "cpu-weights": "processor:cpu_weights",
    "cpu-images": "processor:cpu_images",
    "slow-disk": "slow_disk:slow_cache_disk",
    "direct": "direct:direct_reads",
    "read-cost": "cached_reads:read_cost",
    "read-scaling": "cached_reads:read_scaling",
    "scale": "scale:scale",
    "stat": "listings:shuffled_stat",
    "few-opens": "listings:few_opens",
    "large-walk": "listings:large_walk",
    "crash": "crash:crash",
    "restart": "restart:restart",
    "checkpoint": "writes:checkpoint",
    "small-files": "writes:small_files",
    "mixed-files": "workspace:mixed_files",
    "large-checkpoint": "workspace:large_checkpoint",
    "renamed-checkpoint": "workspace:renamed_checkpoint",
    "writable-reads": "workspace:writable_reads",
    "dataset": "writes:dataset",
    "prefetch": "pytorch:prefetch",
    "tensors": "pytorch:tensors",
    "endpoint": "endpoint:endpoint",
    "clouds": "clouds:clouds",
    "cluster": "cluster:cluster",
    "rolling-upgrade": "rolling_upgrade:rolling_upgrade",
    "cluster-scale": "cluster_scale:cluster_scale",
    "model-cluster-preload": "cluster_scale:model_cluster_preload",
    "model-cluster-epochs": "cluster_scale:model_cluster_epochs",
    "simulation": "cluster:simulation",
    "table": "table:table",
    "do-get": "table:do_get",
    "large-table": "table:large_table",
    "huge-rows": "table:huge_rows",
    "volume": "volume:volume",
    "pod": "pod:pod",
    "pool": "pool:pool",
    "imports": "serving:imports",
    "by-name": "serving:by_name",
    "first-token": "serving:first_token",
}
PEERS: dict[str, type[compared_tools.ComparedTool]] = {
    "s5cmd": compared_tools.S5cmd,
    "rclone": compared_tools.Rclone,
    "s3fs": compared_tools.S3fs,
    "gcsfuse": compared_tools.Gcsfuse,
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", type=int, help="default: 3")
    parser.add_argument("--peers", help=f"default: {','.join(PEERS)}")
    parser.add_argument(
        "--baseline",
        metavar="REV",
        help="also measure this commit, or this folder of built programs, and print the ratios to it",
    )
    parser.add_argument(
        "--size",
        type=float,
        help="the share of the data's full size, where a workload allows it (default: 1)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="change the defaults to --size 0.1, one run and no peers"
    )
    parser.add_argument(
        "--scratch", type=Path, default=REPOSITORY / "build", help="a folder on the disk to use"
    )
    is_quick = parser.parse_known_args()[0].quick
    parser.set_defaults(
        runs=1 if is_quick else 3, size=0.1 if is_quick else 1, peers="" if is_quick else ",".join(PEERS)
    )
    return parser


def chosen_tools(arguments: argparse.Namespace) -> list[type[compared_tools.ComparedTool]]:
    peers = {name.strip() for name in arguments.peers.lower().split(",")} - {"", "feedline"}
    if not peers <= PEERS.keys():
        raise ValueError(f"--peers takes {', '.join(PEERS)}")
    tools: list[type[compared_tools.ComparedTool]] = [compared_tools.Feedline]
    if arguments.baseline is not None:
        tools.append(compared_tools.baseline(baseline_programs(arguments.baseline)))
    return tools + [tool for name, tool in PEERS.items() if name in peers]


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    names = [name.strip().lower() for name in arguments.workloads] or list(WORKLOADS)
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}. Choose from {', '.join(WORKLOADS)}")
    if arguments.runs < 1 or not arguments.size > 0:
        parser.error("--runs takes a number from 1, and --size one above 0")
    try:
        tools = chosen_tools(arguments)
    except ValueError as error:
        parser.error(str(error))

    results = Results()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    try:
        for name in names:
            print(name, flush=True)
            workload = pkgutil.resolve_name(f"workloads.{WORKLOADS[name]}")
            with tempfile.TemporaryDirectory(dir=arguments.scratch.resolve(), prefix="bench-") as scratch:
                workload(WorkloadContext(Path(scratch), tools, arguments.runs, arguments.size, results))
    finally:
        results.print()
    if arguments.size != 1:
        print(f"\nThe targets are those of the full size, and this run had --size {arguments.size:g}.")


if __name__ == "__main__":
    main()
