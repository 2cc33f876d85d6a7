"""Compiles a function, and prints its result and whether the cache had it."""

import torch
import torch._inductor.config
from torch._dynamo.utils import counters

# PyTorch would build these in each machine's own temporary folder, even when it has nothing to compile.
torch._inductor.config.cpp_cache_precompile_headers = False

result = torch.compile(lambda values: (values * 2).relu().sum())(torch.ones(64))
print(int(result), counters["inductor"]["fxgraph_cache_hit"])
