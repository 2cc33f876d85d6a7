// File locks across the members, by the path of the object.
//
// For each path, a member has one key in etcd, with all its holds, under its lease. It adds a hold in a
// transaction that fails if anyone has added one since it looked. It gives one up here at once, and in etcd
// as soon as the others have been told what was written under it. The table is saved before each step, for
// the next worker.
#pragma once

#include <condition_variable>
#include <map>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "cache/cluster/bulletin.h"
#include "cache/cluster/follower.h"
#include "cache/cluster/holds.h"

namespace feedline::cluster {

/// Thread-safe.
class Locks {
 public:
  struct Parts {
    Etcd& etcd;
    const Presence& presence;
    Bulletin& bulletin;
    const Cipher& cipher;
    MemberId self;
    std::string file;
    Duration patience;  ///< For etcd.
  };

  enum class IfHeld : std::uint8_t { fail, wait };
  using Filter = std::function<bool(const std::string& path, const Hold& hold)>;

  explicit Locks(Parts parts);

  /// Fails as `exists` if another has it, and as `unavailable` if etcd stays away.
  Result<> acquire(const std::string& path, Hold wanted, IfHeld if_held, const Cancel& cancel);

  /// A hold that excludes this one. Another member's has no process.
  Result<std::optional<Hold>> find_obstacle(const std::string& path, const Hold& wanted,
                                            const Cancel& cancel);

  /// These return the paths that have changed.
  std::vector<std::string> release(const Hold& range);
  std::vector<std::string> release_if(const Filter& filter);

  /// Tells etcd now, and not within a moment.
  void announce(const std::vector<std::string>& paths, const Cancel& cancel);

  /// One of this member's holds that the filter accepts.
  std::optional<Hold> find(const Filter& filter);

  /// Waits until it is certain that those holds still count, and fails as `failed` if one is lost.
  Result<> check_standing(const Filter& filter, const Cancel& cancel);

 private:
  struct Entry {
    std::vector<Hold> holds;
    std::uint64_t version = 1;
    std::uint64_t announced = 0;  // The version that etcd is known to have.
    bool is_busy = false;         // One thread at a time talks to etcd of a path.
  };

  /// What stands in the way, and as of when. If that is 0, it is one of this member's own.
  struct Look {
    std::optional<Hold> obstacle;
    Revision revision = 0;
  };

  Result<Look> attempt(const std::string& path, Hold wanted, const Cancel& cancel);
  Result<Look> look(const std::string& path, const Hold& wanted, const Cancel& cancel);
  void await_change(const std::string& path, const Hold& wanted, const Look& seen, const Cancel& cancel);
  Result<> announce(const std::string& path, const Cancel& cancel);
  Result<> with_turn(const std::string& path, const Cancel& cancel,
                     const std::function<Result<>(Entry& entry)>& work);
  template <class T>
  Result<T> persist(const std::function<Result<T>()>& work, const Cancel& cancel);
  std::vector<std::string> edit(
      const std::function<void(const std::string& path, std::vector<Hold>& holds)>& change);
  void announce_all();
  [[nodiscard]] std::string keys_of(const std::string& path) const;
  [[nodiscard]] std::string own_key(const std::string& path) const;
  [[nodiscard]] std::string seal(const std::string& path, std::vector<Hold> holds, Lease lease) const;

  // These need mutex_.
  [[nodiscard]] std::optional<Hold> own_obstacle(const std::string& path, const Hold& wanted) const;
  void save();

  const Parts parts_;

  Mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Entry> entries_;  // Guarded by mutex_. One that is busy stays.

  std::optional<Ticker> announcer_;
};

}  // namespace feedline::cluster
