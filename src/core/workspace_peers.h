// How the writable mounts of a cluster's members learn of each other's unsent changes. A cluster implements
// WorkspacePeers, and a workspace implements UnsentHolder. cluster/unsent/write_intents.h has the design.

#pragma once

#include <cstdint>
#include <string>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/result.h"

namespace feedline {

/// The changes that a reader is about to see.
struct Recall {
  enum class Scope : std::uint8_t { name, folder, tree };

  std::string path;  ///< A prefix, unless the scope is one name.
  Scope scope = Scope::name;
};

/// The changes that have to be in the source before a marker is.
struct EarlierChanges {
  std::string prefix;
  WallTime before;
  std::uint64_t except_pattern = 0;  ///< Files with this pattern are the asker's siblings. 0 for none.
};

/// Thread-safe.
class UnsentHolder {
 public:
  virtual ~UnsentHolder() = default;

  // These send the changes at once, and wait for them. They fail with the cause if that can't be done now.
  virtual Result<> send_recalled(const Recall& recall, const Cancel& cancel) = 0;
  virtual Result<> send_earlier(const EarlierChanges& changes, const Cancel& cancel) = 0;
};

/// The other members, as one workspace needs them. Thread-safe.
class WorkspacePeers {
 public:
  virtual ~WorkspacePeers() = default;

  /// Between these two, the holder serves other members' requests. `detach` waits for those under way.
  virtual void attach(UnsentHolder& holder) = 0;
  virtual void detach() = 0;

  // These four don't block.

  /// A time that is later than each that this member has made or heard of.
  virtual WallTime next_time() = 0;

  /// Count the unsent changes of a folder. `name` is the one that changes there, or empty for any.
  virtual void add_unsent(std::string_view prefix, std::string_view name) = 0;
  virtual void remove_unsent(std::string_view prefix) = 0;

  /// Whether another member has unsent changes in a folder, or has just had some.
  virtual bool is_written_by_others(std::string_view prefix) = 0;

  /// Returns once the members that are up know of each folder that has been added.
  virtual void publish(const Cancel& cancel) = 0;

  /// Tells the members at once which folders have no unsent changes left, so that this one may go away.
  virtual void withdraw(const Cancel& cancel) = 0;

  /// Has the other members send those changes, and expires the listings that lack them. Returns whether any
  /// member was asked. A member that is down is left out, and so is one that can't send them, unless the
  /// scope is a tree.
  virtual Result<bool> recall(const Recall& recall, const Cancel& cancel) = 0;

  /// Waits until the other members have sent those changes. It fails if one of them can't, or is lost.
  virtual Result<> wait_for_earlier(const EarlierChanges& changes, bool ignores_lost_members,
                                    const Cancel& cancel) = 0;
};

}  // namespace feedline
