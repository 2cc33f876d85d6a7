#include "kubernetes/controller/job_logs.h"

#include "base/log.h"
#include "base/units.h"
#include "crypto/digest.h"

namespace feedline::kubernetes {
namespace {

/// Kubernetes' own etcd holds them. A large job's Pods share the second limit.
constexpr std::size_t kMaxLogBytesOfPod = 256 * kKiB;
constexpr std::size_t kMaxLogBytesOfJob = 4 * kMiB;

constexpr unsigned kMaxLogsAtOnce = 128;
constexpr Duration kLogTimeout = 10min;

}  // namespace

void JobLogs::update(const std::vector<PoolObjects>& pools) {
  std::set<std::string> started;
  for (const PoolObjects& pool : pools) {
    for (const Json* pod : pool.pods) {
      if (started_.contains(uid_of(*pod))) {
        started.insert(uid_of(*pod));
        continue;
      }
      const std::string phase = text_at(*pod, "status", "phase");
      if (is_slot(*pod) || running_ >= kMaxLogsAtOnce ||
          (phase != "Failed" && (phase != "Running" || !is_being_deleted(*pod)))) {
        continue;
      }
      const auto job = std::ranges::find(pool.jobs, label_of(*pod, "batch.kubernetes.io/controller-uid"),
                                         [](const Json* one) { return uid_of(*one); });
      if (job != pool.jobs.end() && !is_being_deleted(**job)) {
        ++running_;
        started.insert(uid_of(*pod));
        threads_.spawn([this, pod = *pod, job = **job] {
          save(pod, job);
          --running_;
        });
      }
    }
  }
  started_ = std::move(started);
}

void JobLogs::save(const Json& pod, Json job) {
  const std::size_t limit = std::min(kMaxLogBytesOfPod, kMaxLogBytesOfJob / std::max(slots_needed(job), 1UL));
  std::string text;
  const auto keep_end = [&](std::string_view more) {
    text += more;
    text.erase(0, text.size() - std::min(text.size(), limit));
  };
  // What has arrived is saved, even if the Pod has gone meanwhile.
  std::ignore =
      api_.follow_log(pod, text_at(at(pod, "spec", "containers").front(), "name"), keep_end,
                      [this, is_late = cancel_after(kLogTimeout)] { return stopping_ || is_late(); });
  job["kind"] = "Job";
  const Json saved{{"metadata",
                    {{"name", name_of(pod)},
                     {"labels", {{kJobNameLabel, name_of(job)}, {kPoolLabel, label_of(job, kPoolLabel)}}},
                     {"ownerReferences", owned_by(job, "batch/v1")}}},
                   {"binaryData", {{kSavedLogKey, to_base64(text)}}}};
  if (const Result<> created =
          text.empty() ? Result<>() : api_.create_if_missing(kConfigMaps, namespace_of(pod), saved);
      !created) {
    log::warning("cannot save the log of {}/{}: {}", namespace_of(pod), name_of(pod),
                 created.error().message);
  }
}

}  // namespace feedline::kubernetes
