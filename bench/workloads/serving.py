"""A model server's cold start: its imports, its model by name, and a Pod's first token."""

import ipaddress
import json
import os
import resource
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from compared_tools import Feedline, S5cmd
from harness.bucket import Bucket
from harness.chart import Chart, inline_volume, new_tenant
from harness.cluster import TOKEN, wait_for_members
from harness.daemon import Daemon
from harness.hub import Hub, Repository, version_of
from harness.node import NODE_REQUIREMENTS, Node, Pod, is_node
from harness.programs import free_ports
from harness.python_environment import drop_cached_pages, glibc_layer, write_environment
from harness.registry import Layer, digest_of
from results import check_equal, timed
from workloads.context import LOCAL, WorkloadContext, sync_and_pause

IMPORTS = "Imports, seen before (s)"
FIRST_IMPORTS = "Imports, never seen (s)"
CACHED_IMPORTS = "Imports, cached, in a new mount (s)"
FETCHED = "Imports, fetched (MB)"
READ = "Imports, read (MB)"
BY_NAME = "Model by name, to its first token (s)"
SECOND_MEMBER = "Model by name, on a second member (s)"
SECOND_BYTES = "Model by name, bytes from the Hub for a second member"
FIRST_TOKEN = "Pod, first token (s)"
DOWNLOAD, PULL, CACHED = "the client's download", "a pull and a download", "Feedline, model cached"

DELAY_SECONDS = 0.04
DELAY = f"{DELAY_SECONDS * 1000:g}ms"
SOURCE = "code/environment"
MODEL = "local/gpt2"

SAVE_MODEL = """
import sys, tokenizers, torch, transformers
torch.manual_seed(0)
words = tokenizers.models.WordLevel({f"word{n}": n for n in range(50257)}, "word0")
transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(sys.argv[1])
transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=int(sys.argv[2]))).save_pretrained(sys.argv[1])
"""

# The weights are mapped, so only the token shows that they have been read.
GENERATE = f"""
import time
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2LMHeadModel
start = time.perf_counter()
tokenizer, model = AutoTokenizer.from_pretrained("{MODEL}"), AutoModelForCausalLM.from_pretrained("{MODEL}")
token = model.generate(**tokenizer("word7", return_tensors="pt"), max_new_tokens=1, do_sample=False)[0, -1]
print(int(token), time.perf_counter() - start)
"""
CLIENT = {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "error"}
CLIENT |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def _run_imports(environment: Path) -> None:
    code = "import sys, torch, transformers; assert torch.__file__.startswith(sys.argv[1])"
    subprocess.run([environment / "bin/python", "-c", code, environment], env={}, check=True)


def _bytes_read_by_children() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock


def imports(context: WorkloadContext) -> None:
    results, local = context.results, context.scratch / "local"
    write_environment(local)
    shutil.copytree(local, context.buckets / SOURCE)
    sizes = [path.stat().st_size for path in local.rglob("*") if path.is_file()]
    print(f"  {len(sizes):,} files, {sum(sizes) / 1e9:.2f} GB", flush=True)

    def start(tool: Feedline | S5cmd) -> None:
        tool.open(SOURCE, large_files=False)
        if isinstance(tool, S5cmd):
            (tool.folder / "bin/python").chmod(0o755)
        _run_imports(tool.folder)

    with context.bucket(DELAY) as bucket:
        for tool_class in context.turns(Feedline):
            drop_cached_pages(local)
            sync_and_pause()
            before = _bytes_read_by_children()
            results.add(IMPORTS, LOCAL, timed(lambda: _run_imports(local))[0])
            results.add(READ, LOCAL, (_bytes_read_by_children() - before) / 1e6)
            with context.fresh_tool(tool_class, bucket) as tool:
                results.add(FIRST_IMPORTS, tool.name, timed(lambda: start(tool))[0])
                tool.daemon.wait_until_idle()
                for command in (
                    ["evict", tool.folder],
                    ["refresh", tool.folder],
                    ["stop"],
                    ["source", "list"],
                ):
                    tool.daemon.run(*command)
                sync_and_pause()
                results.add(IMPORTS, tool.name, timed(lambda: start(tool))[0])
                tool.daemon.wait_until_idle()
                cache = tool.daemon.status()["cache"]
                results.add(FETCHED, tool.name, cache["fetched_bytes"] / 1e6)
                results.add(READ, tool.name, (cache["hit_bytes"] + cache["miss_bytes"]) / 1e6)
                tool.daemon.run("unmount", tool.folder)
                sync_and_pause()
                results.add(CACHED_IMPORTS, tool.name, timed(lambda: start(tool))[0])
        for copier in context.turns(S5cmd):
            with context.fresh_tool(copier, bucket) as copy:
                sync_and_pause()
                results.add(IMPORTS, copy.name, timed(lambda: start(copy))[0])

    results.add_target("Imports, time against local disk", results.ratio_to(IMPORTS, LOCAL), at_most=1.3)
    overfetch = results.ratio((FETCHED, "Feedline"), (READ, "Feedline"))
    results.add_target("Imports, fetched against read", overfetch, at_most=1.3)
    speedup = results.ratio((IMPORTS, "s5cmd"), (IMPORTS, "Feedline"))
    results.add_target("Imports, against s5cmd and a start", speedup, at_least=3)


@contextmanager
def _hub_with_model(context: WorkloadContext, host: str = "127.0.0.1") -> Iterator[tuple[Hub, Bucket]]:
    """The stand-in bucket is the Hub's CDN, since a server in Python would take the processors."""
    saved, cdn = context.scratch / "model", context.buckets / "cdn"
    command = [sys.executable, "-c", SAVE_MODEL, str(saved), str(context.scaled(12))]
    subprocess.run(command, env=os.environ | CLIENT | {"HF_HUB_OFFLINE": "1"}, check=True)
    files = {path.name: path.read_bytes() for path in saved.iterdir()}
    cdn.mkdir(parents=True)
    for name, data in files.items():
        (saved / name).rename(cdn / version_of(data))
    with Bucket(context.buckets, DELAY, host=host) as bucket, Hub(host, DELAY_SECONDS) as hub:
        hub.repositories[MODEL] = Repository({"main": files})
        # The client takes the Hub's host for the Hub at any port, so the CDN's is spelled as a number.
        cdn_url = f"http://{int(ipaddress.ip_address(host))}:{bucket.port}/cdn"
        hub.external_link = lambda data: f"{cdn_url}/{version_of(data)}"
        yield hub, bucket


def by_name(context: WorkloadContext) -> None:
    results, tokens = context.results, set()

    def load(environment: Mapping[str, str], cache: Path) -> float:
        sync_and_pause()
        variables = {**environment, **CLIENT, "HF_HUB_CACHE": str(cache)}
        token, seconds = subprocess.check_output([sys.executable, "-c", GENERATE], env=variables).split()
        tokens.add(token)
        return float(seconds)

    def load_through(daemon: Daemon) -> float:
        folder = daemon.home.with_suffix(".hub")
        daemon.run("mount", "hf://", folder)
        return load(daemon.environment, folder)

    with _hub_with_model(context) as (hub, cdn):
        for _ in range(context.runs):
            scratch = context.scratch / "run"
            results.add(BY_NAME, DOWNLOAD, load(hub.environment, scratch / "own"))
            with Daemon(scratch / "alone", hub.environment) as daemon:
                results.add(BY_NAME, "Feedline", load_through(daemon))
            addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
            with ExitStack() as stack:
                settings = {"peers": ",".join(addresses), "token": TOKEN}
                first, second = (
                    stack.enter_context(
                        Daemon(scratch / f"member-{n}", hub.environment, listen=address, **settings)
                    )
                    for n, address in enumerate(addresses)
                )
                wait_for_members([first, second])
                load_through(first)
                first.wait_until_idle()
                cdn.counts()
                hub.sent_bytes = 0
                results.add(SECOND_MEMBER, "Feedline", load_through(second))
                results.add(SECOND_BYTES, "Feedline", cdn.counts().bytes + hub.sent_bytes)
            shutil.rmtree(scratch)
    check_equal(len(tokens), 1, "Feedline")
    speedup = results.ratio((BY_NAME, DOWNLOAD), (BY_NAME, "Feedline"))
    results.add_target("Model by name, against the client's download", speedup, at_least=2)
    results.add_target(SECOND_BYTES, results.maximum(SECOND_BYTES), at_most=0)


def _push_python_image(node: Node, scratch: Path) -> str:
    write_environment(scratch / "image/opt/python")
    tar = scratch / "python.tar"
    subprocess.run(["tar", "-C", scratch / "image", "-cf", tar, "opt"], check=True)
    shutil.rmtree(scratch / "image")
    digest = digest_of(tar)
    subprocess.run(["gzip", "-1", tar], check=True)
    layer = Layer(scratch / "python.tar.gz", digest)
    name = f"python-{uuid.uuid4().hex[:8]}:1"
    node.registry.push(name, [*node.registry.layers_of("busybox:1"), glibc_layer(), layer])
    return name


def first_token(context: WorkloadContext) -> None:
    if not is_node():
        print(f"  left out: it needs {NODE_REQUIREMENTS}")
        return
    node, results, tokens = Node(), context.results, set()
    name = _push_python_image(node, context.scratch)
    chart = Chart(node)
    with _hub_with_model(context, chart.address) as (hub, _), ExitStack() as stack:
        variables = CLIENT | {"HF_ENDPOINT": hub.endpoint, "HF_HUB_CACHE": "/models", "USER": "someone"}
        assignments = " ".join(f"{name}={json.dumps(value)}" for name, value in variables.items())
        script = f"{assignments} /opt/python/bin/python -c '{GENERATE}' 2>/dev/null"

        def measure(label: str, volume: dict[str, object], namespace: str) -> None:
            sync_and_pause()
            start = time.time()
            pod = Pod(node.reference(name), script, {"/models": volume}, namespace)
            results.add(FIRST_TOKEN, label, pod.first_output_time() - start)
            tokens.add(pod.output().split()[0])
            pod.delete()
            node.remove_image(name)

        tenant = stack.enter_context(new_tenant(node))
        tenant.add_secret("hub", {"HF_ENDPOINT": hub.endpoint})
        for _run in range(context.runs):
            measure(PULL, {"emptyDir": {}}, tenant.name)
            node.daemon.run("image", "preload", node.reference(name))
            measure("Feedline", inline_volume("hf://", "hub"), tenant.name)
            measure(CACHED, inline_volume("hf://", "hub"), tenant.name)
            node.daemon.run("image", "remove", node.reference(name))
            for command in ("evict", "refresh"):
                chart.daemon(hub.environment).run(command, "hf://")
    chart.uninstall()
    check_equal(len(tokens), 1, "Feedline")
    speedup = results.ratio((FIRST_TOKEN, PULL), (FIRST_TOKEN, "Feedline"))
    results.add_target("Pod's first token, against a pull and a download", speedup, at_least=5)
