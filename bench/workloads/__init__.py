"""The workloads. Each is a function that takes a WorkloadContext, and adds measurements and targets to it."""
