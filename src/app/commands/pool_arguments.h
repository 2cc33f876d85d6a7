// From what the user typed to what Kubernetes is sent.
#pragma once

#include "app/commands/pool_commands.h"
#include "kubernetes/pools/pool_job.h"

namespace feedline {

/// That of a pool or a job. It is part of the names of Pods and hosts.
Result<std::string> parse_pool_name(std::string_view text, std::string_view kind);

/// It has only the fields that were given.
Result<Json> parse_pool_spec(const PoolArguments& arguments);

Result<pools::JobSubmission> parse_submission(const PoolArguments& arguments);

}  // namespace feedline
