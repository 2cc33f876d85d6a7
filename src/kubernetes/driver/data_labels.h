// Labels this node with the volumes whose data it has cached, so that Pods can prefer it. A label outlives
// the volume's Pod, for as long as the data stays.
#pragma once

#include "control/control_messages.h"
#include "kubernetes/client/reconcile_loop.h"

namespace feedline::kubernetes {

/// Thread-safe.
class DataLabels {
 public:
  DataLabels(ApiClient& api, DaemonHome home, std::string node);

  /// From now on, `label` stands for the source. Its credentials are used once, and not stored.
  void add(const std::string& label, const Target& source);

 private:
  struct Entry {
    Target source;
    CachedBytes cached;  // Its origin and its index are empty until it is first measured.
    Instant next_measurement;
    Instant published = SteadyClock::now();
  };

  Result<Duration> reconcile(const Cancel& cancel);
  Result<CachedBytes> measure(const Entry& entry, const Cancel& cancel) const;
  Result<> update_node();

  ApiClient& api_;
  const DaemonHome home_;
  const std::string node_;
  const std::string file_ = home_.state + "/data-labels";
  Json applied_;  // Null until the node has been read. Only the loop uses it.
  Mutex mutex_;
  std::map<std::string, Entry> entries_ FL_GUARDED_BY(mutex_);  // By label.
  std::optional<ReconcileLoop> loop_;
};

}  // namespace feedline::kubernetes
