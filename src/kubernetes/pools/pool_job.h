// A pool's job is a Kubernetes Job. It is created suspended, and the controller releases (unsuspends) it
// at its turn. After an eviction the controller suspends it again, and it returns to its place. So the queue
// has no state but the Jobs themselves.
#pragma once

#include "kubernetes/pools/pool_slot.h"
#include "os/process.h"

namespace feedline::kubernetes {

/// A priority class. The chart's admission policies allow it only for the Pods of a Job that the controller
/// has released.
inline constexpr const char* kJobClass = "feedline-job";

/// When the job was released, in seconds since 1970.
inline constexpr const char* kReleasedAnnotation = "feedline.io/released";

/// On a job that has been evicted: how many more of its Pods may fail.
inline constexpr const char* kRetriesLeftAnnotation = "feedline.io/retries-left";

/// On a job's Pods, and on the ConfigMaps that hold their saved logs.
inline constexpr const char* kJobNameLabel = "batch.kubernetes.io/job-name";
inline constexpr const char* kSavedLogKey = "log";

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

/// A job is `admitting` once its pool has released it, until Kueue starts it.
enum class JobState : std::uint8_t { queued, refused, admitting, running, suspended, succeeded, failed };

JobState state_of(const Json& job);
std::string_view name_of(JobState state);

inline bool has_ended(const Json& job) {
  return state_of(job) == JobState::succeeded || state_of(job) == JobState::failed;
}

/// Why the job is refused, or has failed. Otherwise empty.
std::string problem_of(const Json& job);

inline bool is_admitted_by_kueue(const Json& job) {
  return !label_of(job, kQueueLabel).empty();
}

/// The merge patches that release a job, and that return it to the queue. `runtime_handler` may be empty.
Json release_patch(const Json& job, const Json& pool, const std::string& runtime_handler, WallTime now);
Json requeue_patch(const Json& job);

/// Tells containerd for which runtime to pull a Pod's images. The kubelet doesn't.
void add_runtime_handler(Json& pod, const std::string& runtime_handler);

std::uint64_t slots_needed(const Json& job);

/// Why the job could never run in the pool with its current spec. Empty if it could.
std::string refusal_reason(const Json& job, const Json& pool);

/// Compares two jobs by their order in the queue.
bool is_earlier(const Json& left, const Json& right);

}  // namespace feedline::kubernetes
