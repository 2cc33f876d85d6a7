// The named sources and tables of a cluster. Each member has all of them, with the time of each one's last
// change, and the latest change wins. So it doesn't matter in what order changes arrive, or whether they come
// through etcd or from a peer.
#pragma once

#include <map>

#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

/// Thread-safe.
class ReplicatedNames {
 public:
  /// Puts a record into effect on this member. It may be called again with the same record.
  using Apply = std::function<Result<>(const NameRecord& record)>;

  /// Returns a record's definition without the secrets that members must not share. Records from older
  /// releases may hold such secrets.
  using Scrub = std::function<std::string(const NameRecord& record)>;

  /// Without a `scrub`, definitions are taken as they are.
  ReplicatedNames(std::string file, const Cipher& cipher, Apply apply, Scrub scrub = {});

  /// Records and applies a change that the user makes on this member. An empty definition removes the name.
  Result<> set(const std::string& name, std::string definition);

  /// Applies each record that is later than this member's record of that name.
  void merge(const std::vector<NameRecord>& others);

  std::vector<NameRecord> all();

  /// The record's time is unchanged, so that a member of an older release doesn't replace its own variables.
  [[nodiscard]] NameRecord scrubbed(NameRecord record) const;

  /// A hash that is equal on members with the same records.
  [[nodiscard]] std::uint64_t digest() const { return digest_; }

 private:
  Result<> save() FL_REQUIRES(mutex_);

  const std::string file_;
  const Cipher& cipher_;
  const Apply apply_;
  const Scrub scrub_;
  std::atomic<std::uint64_t> digest_ = 0;

  Mutex mutex_;  // It is held during `apply_`.
  std::map<std::string, NameRecord> records_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
