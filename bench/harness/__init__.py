"""What the tests, the demo and the benchmarks share: a bucket, a daemon and data."""
