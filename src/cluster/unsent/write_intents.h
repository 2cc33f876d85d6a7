// This folder makes the writable mounts of a cluster agree on changes that have not reached the source yet.
//
// Before a change is acknowledged, its member sends an intent to the others that have the folder mounted for
// writing. The intent names the first few changes of the folder, and then covers all later ones. It is
// renewed while the changes last. A member that looks at what an intent covers first recalls it: it asks the
// holder to send that at once. And before it sends what may be a marker, it has the holders send what they
// had closed by then. Where no member has unsent changes, this costs nothing.
//
// Changes are ordered by a hybrid logical clock, so a marker waits only for earlier ones, and two members
// never wait for each other.
//
// OwnIntents sends this member's intents, and PeerIntents keeps those of the others. UnsentExchange serves
// the workspaces and the peers' requests.

#pragma once

#include <map>
#include <set>

#include "base/async_mutex.h"
#include "cluster/membership/member_list.h"

namespace feedline::cluster {

inline constexpr Duration kIntentRenewal = 2s;

/// A member whose intent hasn't been renewed for this long, and that can't be reached, is lost.
inline constexpr Duration kIntentLease = 10s;

/// Whether an intent stands for the folder with this prefix.
inline bool covers(const UnsentFolder& intent, std::string_view origin, std::string_view prefix) {
  return intent.origin == origin &&
         (intent.is_tree ? prefix.starts_with(intent.prefix) : prefix == intent.prefix);
}

/// Whether an intent stands for the name with this hash, given that it covers the folder. 0 is all names.
inline bool has_name(const UnsentFolder& intent, std::uint64_t name) {
  return intent.names.empty() || std::ranges::contains(intent.names, name);
}

/// Whether a member that has mounted the topic may need the intent.
inline bool concerns(const UnsentFolder& intent, const Topic& topic) {
  return topic.is_writable && (covers(intent, topic.origin, topic.prefix) ||
                               (intent.origin == topic.origin && intent.prefix.starts_with(topic.prefix)));
}

/// The hash of the last name in a path. It is never 0.
std::uint64_t hash_of_name(std::string_view path);

/// Whether a recall has to go to the holder of an intent.
bool is_recalled(const UnsentFolder& intent, const std::string& origin, const Recall& recall);

/// The folder or the tree that a recall is about.
UnsentFolder recalled_folder(const std::string& origin, const Recall& recall);

/// At most a few dozen intents for each origin that cover all of `folders`.
std::vector<UnsentFolder> summary_of(const std::vector<UnsentFolder>& folders);

/// Thread-safe.
class OwnIntents {
 public:
  /// Returns once the members that are up have the intents.
  using Broadcast = std::function<void(const std::vector<UnsentFolder>& intents, const Cancel& cancel)>;

  explicit OwnIntents(Broadcast broadcast, const Clock& clock = real_clock())
      : broadcast_(std::move(broadcast)), clock_(clock) {}

  // These count a folder's unsent changes, and don't block.
  void add(const UnsentFolder& folder, std::uint64_t name = 0);
  void remove(const UnsentFolder& folder, std::uint64_t changes = 1);

  /// Broadcasts, unless the intents that the others have cover each folder so far.
  void publish(const Cancel& cancel);

  /// Broadcasts, unless there is nothing to renew or to withdraw. After its last change a folder no longer
  /// holds up markers, but is named until the next renewal, so that the change's invalidation arrives first.
  void renew(const Cancel& cancel);

  /// The folders that a recall is about, if changes in them have just reached the source.
  std::vector<SendOutcome::ChangedFolder> changed_lately(const std::string& origin, const Recall& recall);

 private:
  struct Activity {
    std::uint64_t unsent = 0;
    std::optional<Instant> last_sent;
    std::set<std::uint64_t> names;  // With 0 among them, the intent stands for all names.
  };

  void broadcast(const Cancel& cancel);

  const Broadcast broadcast_;
  const Clock& clock_;
  AsyncMutex broadcasting_;  // Taken before mutex_.
  Mutex mutex_;
  std::map<UnsentFolder, Activity> folders_ FL_GUARDED_BY(mutex_);
  std::vector<UnsentFolder> published_ FL_GUARDED_BY(mutex_);  // What the others have, and will go on having.
  std::uint64_t uncovered_ FL_GUARDED_BY(mutex_) = 0;          // Counts the changes that those didn't cover.
  std::uint64_t covered_ FL_GUARDED_BY(mutex_) = 0;            // That count, as of the last broadcast.
  bool has_any_ FL_GUARDED_BY(mutex_) = true;  // The others may have intents, also an earlier worker's.
};

/// Thread-safe.
class PeerIntents {
 public:
  struct Holder {
    MemberId id = 0;
    std::optional<WallTime> lapsed_at;  ///< When its lease ran out.
  };

  explicit PeerIntents(const Clock& clock = real_clock()) : clock_(clock) {}

  /// Ignores intents that have been overtaken on their way by later ones of the same holder.
  void set(const WriteIntents& intents);

  /// The members with an intent that `matches`.
  std::vector<Holder> find(const std::function<bool(const UnsentFolder&)>& matches);

 private:
  struct Intent {
    std::vector<UnsentFolder> folders;
    WallTime time;
    Instant renewed;
  };

  const Clock& clock_;
  Mutex mutex_;
  std::map<MemberId, Intent> intents_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
