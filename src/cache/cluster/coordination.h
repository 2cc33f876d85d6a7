// All that a member does through etcd: it says that it is there, learns of the others, posts and hears
// changes, leaves the named sources for later members, and takes locks. Every value is sealed, so etcd
// needn't be trusted.
#pragma once

#include <map>

#include "base/mutex.h"
#include "cache/cluster/locks.h"
#include "cache/cluster/registry.h"
#include "cache/cluster/roster.h"

namespace feedline::cluster {

/// Thread-safe.
class Coordination {
 public:
  struct Parts {
    const Cipher& cipher;
    Roster& roster;
    Registry& registry;
    Bulletin& bulletin;
    std::function<void(const Changed& changed)> on_changed;
  };

  struct Options {
    EtcdAddress address;
    std::string folder;  ///< For what outlives the worker.
    Duration lease;
    Duration patience;
  };

  Coordination(Parts parts, const Options& options);

  /// Begins to follow etcd, and waits until the members are known.
  void start(const Cancel& cancel);

  Result<> post(const Changed& changed, const Cancel& cancel);
  void catch_up(const Cancel& cancel);

  /// Puts the named sources that etcd lacks. One thread at a time may call it.
  void publish_sources(const Cancel& cancel);

  Locks& locks() { return locks_; }
  [[nodiscard]] std::string problem() const { return presence_.problem(); }

 private:
  void take_rows(const std::vector<Etcd::Row>& rows, bool are_all);
  void take_member(const Etcd::Row& row);
  void take_source(const Etcd::Row& row);

  const Parts parts_;
  const std::string folder_;
  Etcd etcd_;
  Presence presence_;
  Locks locks_;
  std::map<std::string, std::string> urls_;  // The follower's own. By key.

  Mutex mutex_;  // Guards all of the below.
  bool has_looked_ = false;
  std::map<std::string, WallTime> published_;  // The named sources that etcd has.
  std::unique_ptr<Follower> follower_;
};

}  // namespace feedline::cluster
