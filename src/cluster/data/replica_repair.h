// Restores the number of replicas after the members have changed. Each member goes through its own replicas,
// and pushes them to any member that has newly come to rank among their holders. That needs neither the
// source nor credentials. A member that is only absent still counts as a holder, so it causes no repair.
#pragma once

#include "base/thread_group.h"
#include "cluster/membership/member_list.h"
#include "disk_cache/disk_cache.h"

namespace feedline::cluster {

class ReplicaRepair {
 public:
  ReplicaRepair(MemberList& members, DiskCache& disk_cache);
  ReplicaRepair(ReplicaRepair&&) = delete;
  ~ReplicaRepair() { stopping_ = true; }

 private:
  void tick();

  /// Returns whether every member that needs a replica has been reached.
  bool repair_all(const MemberSnapshot& current);
  bool repair_chunk_group(const DiskCache::ReplicatedObject& replicated, ChunkRange range,
                          const MemberSnapshot& current);

  MemberList& members_;
  DiskCache& disk_cache_;
  std::atomic<bool> stopping_ = false;

  // Only ticker_'s thread uses these.
  MemberSnapshot repaired_;  // The members when the replicas were last complete.
  std::vector<Member> last_seen_;
  Instant due_;

  PeriodicTask ticker_;
};

}  // namespace feedline::cluster
