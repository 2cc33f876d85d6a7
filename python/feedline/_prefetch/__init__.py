"""Prefetches for PyTorch's DataLoaders. `feedline run` and `feedline.torch.prefetch` both use it.

`hook` watches where a loader's iterator hands out indices, and forks a scout at the first of each epoch. The
scout has its own copy of the running sampler, so it knows the order that this rank will draw. It finds what
each coming sample reads, and announces that to the daemon. The job's process only tells the scout how far it
has got.

`feedline run` loads this package under another name, into any Python from 3.10 on. So it imports its own
modules relatively, and nothing else of `feedline`.
"""
