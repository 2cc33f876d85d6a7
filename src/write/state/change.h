#pragma once

#include <stop_token>

#include "write/state/overlay_file.h"

namespace feedline::writing {

enum class ChangeAction : std::uint8_t { put, remove, remove_folder, put_attributes };

/// How a change is ordered among those of other paths. upload_order.h explains batches.
enum class Ordering : std::uint8_t {
  unordered,  ///< The change waits for no other path.
  ordered,    ///< The change waits for the barriers in earlier batches.
  barrier,    ///< The same, and later batches wait for the change.
};

/// Where a change is in its life. The arrows are methods of UploadQueue.
///
///     queued --start--> running --back_off--> backing_off --its delay ends, or hurry--> queued
///                       running --requeue--> queued
///     any of these --finish--> finished, or --give_up--> given_up
enum class ChangePhase : std::uint8_t {
  queued,       ///< Waits until it is due, and until the changes before it allow it to start.
  running,      ///< An attempt is under way.
  backing_off,  ///< The last attempt failed, and the next is delayed.
  finished,     ///< Uploaded, made needless by a later change, or ended by a conflict.
  given_up,     ///< Will never be uploaded, so the overlay has to revert it.
};

/// What the attempts of a put may have done to the source. Two things depend on it. A put that was `sent` or
/// is `uncertain` may find its own object in the source, which is no conflict. And only a put that is
/// `unsent` or `sent` may be cancelled, or take in a later commit.
///
///     unsent --a failure--> faulted       (a denial leads back)
///       | on_sent             | on_sent
///      sent --a failure--> uncertain      (a denial leads back)
enum class PutEffect : std::uint8_t {
  unsent,     ///< No request can have made the object.
  faulted,    ///< The same, but the last attempt failed before its first request.
  sent,       ///< Some request may have made the object. The last attempt, if it has ended, was denied.
  uncertain,  ///< The last attempt may have made the object, or the put was recovered from the journal.
};

/// The rename of a folder whose files are all in the source, which may be able to move them in one step.
struct FolderMove {
  std::string from;
  std::vector<std::shared_ptr<const Change>> puts;  ///< Of the files, under their new paths.
};

/// Something that is still to be done to the source. Only UploadQueue changes it.
struct Change {
  std::uint64_t serial = 0;
  ChangeAction action = ChangeAction::put;
  std::string path;
  /// The file to put, or the renamed file that has to be in its new place before this removal.
  FilePtr file;
  /// For a put that makes a hard link, the file of which it is a copy.
  FilePtr original;
  std::uint64_t generation = 0;  ///< The commit to put.
  Ordering ordering = Ordering::unordered;
  std::uint64_t pattern = 0;  ///< Consecutive changes with the same pattern form a batch.
  std::uint64_t batch = 0;
  std::uint64_t run = 0;         ///< Inside a long run of files, the serial of its first. Otherwise 0.
  std::uint8_t level = 0;        ///< Inside a run, the change waits for the earlier ones with lower levels.
  bool is_part_of_move = false;  ///< It belongs to the rename of a folder.
  WallTime made_at;              ///< Orders the changes of a cluster's members. It grows with the serial.

  // Not journaled.
  ChangePhase phase = ChangePhase::queued;
  PutEffect effect = PutEffect::unsent;
  Result<> outcome;              ///< Set when the change ends.
  std::optional<Error> failure;  ///< Of the last attempt that led to a backoff.
  unsigned failures = 0;
  unsigned weight = 0;  ///< What the last attempt took of the upload window.
  Instant due;
  unsigned waiters = 0;          ///< The requests that wait for the outcome.
  bool is_recovered = false;     ///< It was queued by an earlier worker.
  bool is_suspended = false;     ///< No attempt may start, since the change is about to be given up.
  bool is_refused = false;       ///< It has failed outside an outage, so only its dependents wait for it.
  std::uint64_t blocked_by = 0;  ///< The serial of a refused change on which this one depends, or 0.
  bool is_renamed = false;       ///< The put was queued by a rename.
  bool replaces_target = false;  ///< That was the rename of one file, which may replace another.
  bool is_held = false;          ///< Its path looks temporary, so it waits for a rename.
  bool is_urgent = false;        ///< It starts at once, however many changes are queued before it.
  bool has_sent_ahead = false;   ///< Its parts have been started before its turn.
  bool goes_alone = false;       ///< A removal in bulk has left it out.
  bool ignores_lost_members = false;  ///< The user has asked for it to be sent without them.
  SourceAccessPtr fallback;           ///< Other credentials, which are tried when the mount's are denied.
  bool uses_fallback = false;         ///< In the running or the next attempt.
  mutable UploadHandle upload;        ///< The parts that were sent while the file was being written.
  std::shared_ptr<const FolderMove> folder_move;  ///< Only the put of the top folder has it.
  /// Set while the source is moving the file with its folder, and from then on the version that it has got.
  std::optional<std::string> moved_version;
  std::stop_source interruption{std::nostopstate};  ///< Ends the running attempt.

  [[nodiscard]] bool is_running() const { return phase == ChangePhase::running; }
  [[nodiscard]] bool is_busy() const {
    return is_running() || (file && file->is_being_cached()) || (original && original->is_being_cached());
  }
  [[nodiscard]] bool is_put() const { return action == ChangeAction::put; }
  [[nodiscard]] bool is_removal() const {
    return action == ChangeAction::remove || action == ChangeAction::remove_folder;
  }
  [[nodiscard]] std::uint64_t bytes() const { return is_put() ? file->content.size(generation) : 0; }
  [[nodiscard]] bool has_ended() const { return phase >= ChangePhase::finished; }
  [[nodiscard]] bool was_sent() const { return effect >= PutEffect::sent; }
  [[nodiscard]] bool may_be_cancelled() const {
    return effect == PutEffect::unsent || effect == PutEffect::sent;
  }

  void on_sent() { effect = may_be_cancelled() ? PutEffect::sent : PutEffect::uncertain; }

  void on_failure(ErrorKind kind) {
    const PutEffect if_denied = was_sent() ? PutEffect::sent : PutEffect::unsent;
    effect = kind == ErrorKind::denied ? if_denied : was_sent() ? PutEffect::uncertain : PutEffect::faulted;
  }
};

using ChangePtr = std::shared_ptr<const Change>;
using Changes = std::vector<ChangePtr>;

}  // namespace feedline::writing
