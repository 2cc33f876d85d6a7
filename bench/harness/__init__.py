"""The harness that tests, examples and benchmarks share: it starts buckets and daemons, and writes data."""
