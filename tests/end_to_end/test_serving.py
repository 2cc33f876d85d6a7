"""docs/serving.md, with real transformers, sentence-transformers, datasets and torch.compile."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from harness.hub import Repository, commit_of
from harness.programs import BIN, REPOSITORY, free_ports, is_listening, wait_until
from members import in_parallel
from support import JOBS, require
from volumes import files_in

ONLINE = {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
WORDS = ["[PAD]", "one", "two", "three"]
POOLING = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True}
MODULES = [
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
    {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"idx": 2, "name": "2", "path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
]


def saved_model(folder, seed):
    """Returns a tiny model with random weights in several shards, and its files."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(seed)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[PAD]")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]").save_pretrained(folder)
    sizes = {"vocab_size": len(WORDS), "n_embd": 32, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    )
    model.save_pretrained(folder, max_shard_size="100KB")
    return model.eval(), files_in(folder)


def downloads_in(daemon):
    """The files that clients have downloaded into mounts of the Hub, in spite of them."""
    return [path for path in daemon.home.glob("**/scratch/*/*") if path.stat().st_size > 4096]


def test_real_clients_load_by_branch_tag_and_commit(hub, start_daemon, folder, tmp_path):
    embeddings = Path(sys.prefix, "embeddings")
    require(embeddings.exists(), "sentence-transformers, which `./dev test` installs")
    extras = {
        "modules.json": json.dumps(MODULES).encode(),
        "1_Pooling/config.json": json.dumps(POOLING).encode(),
    }
    models, files = zip(*(saved_model(tmp_path / f"model-{n}", n) for n in range(3)), strict=True)
    files = [saved | extras for saved in files]
    rows = [{"README.md": b"Rows", "data/train.jsonl": b'{"text": "%d"}\n' % n * 2000} for n in range(3)]
    for name, versions in {"local/encoder": files, "datasets/local/rows": rows}.items():
        hub.repositories[name] = Repository({"main": versions[0], "v1": versions[1]}, history=[versions[2]])
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://", folder)
    variables = {"HF_HUB_CACHE": str(folder), "HOME": str(tmp_path), "PYTHONPATH": str(embeddings)}
    revisions = ["main,main", "v1,v1", f"{commit_of(files[2])},{commit_of(rows[2])}"]
    done = subprocess.run(
        [sys.executable, JOBS / "hub_clients.py", *revisions],
        env=hub.environment | ONLINE | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "cache" not in done.stderr.lower()
    for number, (model, loaded) in enumerate(zip(models, json.loads(done.stdout).values(), strict=True)):
        mean = (
            model.transformer(model.lm_head.weight.new_tensor([[1, 2]]).long()).last_hidden_state[0].mean(0)
        )
        assert loaded["weights"] == pytest.approx(sum(weights.sum().item() for weights in model.parameters()))
        assert loaded["embedding"] == pytest.approx((mean / mean.norm()).tolist(), abs=1e-5)
        assert loaded["rows"] == [str(number)] * 2000
    assert downloads_in(daemon) == []
    assert hub.sent_bytes <= sum(len(data) for version in files + rows for data in version.values())


def test_the_example_serves_under_run_and_from_the_cache_while_the_hub_refuses(hub, start_daemon, tmp_path):
    model, files = saved_model(tmp_path / "model", 0)
    hub.repositories["local/model"] = Repository({"main": files})
    daemon = start_daemon(hub)
    daemon.run("preload", "hf://local/model")
    hub.limit_requests(0)
    (port,) = free_ports(1)
    command = [sys.executable, REPOSITORY / "examples/serve.py", "local/model", f"--port={port}"]
    with subprocess.Popen([BIN / "feedline", "run", *command], env=daemon.environment) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None, "the server", timeout=200)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answer = opener.open(f"http://127.0.0.1:{port}", b"one two").read().decode()
        finally:
            server.terminate()
    tokens = model.generate(
        model.lm_head.weight.new_tensor([[1, 2]]).long(), max_new_tokens=8, do_sample=False
    )
    assert answer.split() == [WORDS[token] for token in tokens[0]]


@pytest.mark.slow
def test_a_shared_compile_cache_spares_a_second_member_its_compilation(objects, bucket, cluster):
    require(shutil.which("g++"), "g++")
    members = cluster.mounted(bucket, "s3://data/compiled", "--read-write", count=2)

    def compile_on(member):
        # Without the first variable, PyTorch starts itself three times to try the processor's vector units.
        variables = {"TORCHINDUCTOR_VEC_ISA_OK": "0", "TORCHINDUCTOR_CACHE_DIR": str(member.folder)}
        command = [sys.executable, JOBS / "compiled_function.py"]
        return subprocess.check_output(command, env=member.environment | variables).split()

    assert compile_on(members[0]) == [b"128", b"0"]
    bucket.history()
    assert compile_on(members[1]) == [b"128", b"1"]
    assert bucket.history() == []


@pytest.mark.parametrize("flag", ["--read-write", "--write-back"])
def test_members_publish_one_compiled_kernel_at_the_same_time(bucket, cluster, flag):
    """Triton and Inductor write an entry under a name of their own, and rename it with no lock."""
    members = cluster.mounted(bucket, "s3://data/compiled", flag, count=3)

    def publish(member):
        for key in range(10):
            own = member.folder / f"{key}/tmp.{member.home.name}"
            own.mkdir(parents=True)
            (own / "kernel").write_text(member.home.name)
            os.replace(own / "kernel", own.with_name("kernel"))
            own.rmdir()

    in_parallel(publish, members)
    for member in members:
        member.run("sync")
    members[0].run("refresh", members[0].folder)
    published = files_in(members[0].folder)
    assert sorted(published) == [f"{key}/kernel" for key in range(10)]
    assert set(published.values()) <= {member.home.name.encode() for member in members}
