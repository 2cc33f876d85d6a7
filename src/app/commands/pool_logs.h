#pragma once

#include "app/commands/kubectl.h"

namespace feedline::kubernetes {

/// Prints the logs of a job's Pods, and what the controller has saved of those that are gone. With `follow`
/// it goes on through evictions until the job has ended, and fails if the job has.
Result<> print_logs(const Kubectl& kubectl, const Json& job, bool follow);

}  // namespace feedline::kubernetes
