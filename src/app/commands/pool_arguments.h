// Turns the arguments of `feedline pool` into what is sent to Kubernetes.
#pragma once

#include "app/commands/pool_commands.h"
#include "kubernetes/pools/pool_job.h"

namespace feedline::kubernetes {

/// Checks the name of a pool or a job, which becomes part of the names of Pods and hosts.
Result<std::string> parse_pool_name(std::string_view text, std::string_view kind);

/// The spec has only the fields that the user gave.
Result<Json> parse_pool_spec(const PoolArguments& arguments);

Result<JobSubmission> parse_submission(const PoolArguments& arguments);

}  // namespace feedline::kubernetes
