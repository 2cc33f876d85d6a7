// A pool's job is a Kubernetes Job. It is created suspended, and the controller releases (unsuspends) it
// once. So the queue has no state but the Jobs themselves.
#pragma once

#include "kubernetes/pools/pool_slot.h"
#include "os/process.h"

namespace feedline::kubernetes {

/// A priority class. The chart's admission policies allow it only for the Pods of a Job that the controller
/// has released.
inline constexpr const char* kJobClass = "feedline-job";

/// When the job was released, in seconds since 1970.
inline constexpr const char* kReleasedAnnotation = "feedline.io/released";

/// Why the job can't run in its pool.
inline constexpr const char* kRefusedAnnotation = "feedline.io/refused";

struct JobSubmission {
  std::string name;
  std::string image;
  std::vector<std::string> command;  ///< Empty for the image's own command.
  Environment variables;
  std::uint64_t pods = 1;
  std::uint64_t retries = 0;
};

Json job_for(const Json& pool, const JobSubmission& submission);

/// The headless Service by which the Pods of a pool's jobs find each other.
Json service_for(const Json& pool);

enum class JobState : std::uint8_t { queued, refused, running, suspended, succeeded, failed };

JobState state_of(const Json& job);
std::string_view name_of(JobState state);

std::uint64_t slots_needed(const Json& job);

/// Why the job could never run in the pool with its current spec. Empty if it could.
std::string refusal_reason(const Json& job, const Json& pool);

/// Compares two jobs by their order in the queue.
bool is_earlier(const Json& left, const Json& right);

}  // namespace feedline::kubernetes
