// This folder sends a workspace's changes to the source. UploadQueue decides when each may start and delays
// their retries, Uploader runs each on a fiber, ConditionalWriter makes the requests, PartUploader sends
// large files in parts, and conflicts.cpp deals with objects that someone else has changed.
//
// The changes of one path, and those of one file, always stay in order. write/order has the rules for the
// rest.

#pragma once

#include "core/workspace_peers.h"
#include "write/order/change_dependencies.h"
#include "write/order/file_names.h"
#include "write/order/held_changes.h"
#include "write/order/upload_order.h"
#include "write/overlay/overlay.h"

namespace feedline::writing {

/// Owns the unsent changes. It hands them out as const, and records each in the journal, which the caller
/// then saves.
class UploadQueue {
 public:
  /// Why a path no longer needs its queued puts.
  enum class CancelReason : std::uint8_t { deleted, moved, replaced };

  /// What `start` has found.
  struct Started {
    Changes running;
    Changes removals;           ///< These are running too, and can share their requests.
    Changes large_and_waiting;  ///< Puts that are due, and whose parts needn't wait for their turn.
  };

  /// `peers` is null outside a cluster.
  UploadQueue(StateMutex& mutex, ChangeTable& changes, StateJournal& journal, Overlay& overlay,
              const WorkspaceOptions& options, WorkspacePeers* peers, const Clock& clock = real_clock())
      : mutex_(mutex),
        changes_(changes),
        journal_(journal),
        overlay_(overlay),
        options_(options),
        peers_(peers),
        clock_(clock) {}

  /// Queues the changes that the journal's replay has found.
  void recover() FL_REQUIRES(kStateLock);

  [[nodiscard]] const ChangeTable& changes() const FL_REQUIRES(kStateLock) { return changes_; }
  [[nodiscard]] bool has_backoffs() const FL_REQUIRES(kStateLock) { return !backing_off_.empty(); }

  /// No later change is part of a move.
  [[nodiscard]] std::uint64_t last_move() const FL_REQUIRES(kStateLock) { return last_move_; }

  /// Whether any change up to this serial is running, or could start.
  [[nodiscard]] bool can_progress(std::uint64_t serial = UINT64_MAX) const FL_REQUIRES(kStateLock);

  /// The ordering for a change that a request is about to `acknowledge`. Without write-back the request waits
  /// for the change, so later ones need no barrier.
  [[nodiscard]] Ordering request_ordering() const {
    return options_.write_back ? Ordering::barrier : Ordering::ordered;
  }

  // For requests.

  /// The caller sets the action, the path, the file, the ordering and the pattern.
  ChangePtr add(Change change) FL_REQUIRES(kStateLock);

  /// Queues a file as of its latest commit. An earlier put that hasn't begun may take in that commit.
  ChangePtr put(const FilePtr& file, Ordering ordering) FL_REQUIRES(kStateLock);

  /// The same, but always as a change of its own. The caller sets the ordering and the pattern.
  ChangePtr add_put(const FilePtr& file, Change change) FL_REQUIRES(kStateLock);

  /// Whether changes under temporary names are held. In a cluster, another member may be the one to rename
  /// them.
  [[nodiscard]] bool holds_temporary_names() const { return options_.write_back && peers_ == nullptr; }

  /// A file is being written, which prolongs the hold of a temporary folder above it.
  void on_write(const std::string& path) FL_REQUIRES(kStateLock);

  /// Cancels an entry's last puts, where they haven't begun and nothing else relies on them. Returns the
  /// parts of the latest, if any have been sent.
  UploadHandle cancel_puts(const OverlayEntry& entry, CancelReason reason) FL_REQUIRES(kStateLock);

  /// Ends the upload delay, the hold and the backoff of all changes so far, and returns the last serial.
  /// Changes of attributes still wait for more to join them, unless `with_attributes`.
  std::uint64_t hurry(bool with_attributes) FL_REQUIRES(kStateLock);

  /// Ends the upload delay and the hold of one entry's changes.
  void hurry_entry(const OverlayEntry& entry) FL_REQUIRES(kStateLock);

  /// Saves the journal for a request that is about to `acknowledge` these changes. They may start meanwhile,
  /// and count as waited for.
  Result<> save(const Changes& changes) FL_REQUIRES(kStateLock);

  /// Saves the journal, and waits until the changes are as durable as the mount promises: in the journal on
  /// disk with write-back, and otherwise in the source. If an upload fails, it gives up those that are left.
  Result<> acknowledge(const Changes& changes, const Cancel& cancel) FL_REQUIRES(kStateLock);

  /// With write-back, sends a change at once, and waits for its outcome unless it is held up by a failure.
  /// `prepare` is called first, when the change counts as waited for.
  Result<> await_if_possible(const ChangePtr& change, const std::function<Result<>()>& prepare,
                             const Cancel& cancel) FL_REQUIRES(kStateLock);

  /// The same for a resent request, whose changes are somewhere among all that are queued.
  Result<> acknowledge_all(const Cancel& cancel) FL_REQUIRES(kStateLock);

  /// Waits until `can_progress(serial)` is false. Returns false if cancelled first.
  [[nodiscard]] bool wait_until_stalled(std::uint64_t serial, const Cancel& cancel) FL_REQUIRES(kStateLock);

  /// `suspend` interrupts a running attempt, and starts no other until `resume`.
  void suspend(const Change& change) FL_REQUIRES(kStateLock);
  void resume(const Change& change) FL_REQUIRES(kStateLock);
  void set_fallback(const Change& change, SourceAccessPtr access) FL_REQUIRES(kStateLock) {
    edit(change).fallback = std::move(access);
  }
  void ignore_lost_members(const Change& change) FL_REQUIRES(kStateLock) {
    edit(change).ignores_lost_members = true;
  }

  /// The change's own failure, or that of an earlier change which it has to wait for.
  [[nodiscard]] std::optional<Error> failure_holding_up(const Change& change) const FL_REQUIRES(kStateLock);

  // For the uploader. ChangePhase shows the transitions.

  /// Starts changes until their weights fill `room` in the upload window. `next` is lowered to the time when
  /// another is due. With `removes_in_bulk`, a removal takes along those that are not due yet.
  Started start(unsigned room, bool removes_in_bulk, Instant& next) FL_REQUIRES(kStateLock);
  void requeue_alone(const Change& removal) FL_REQUIRES(kStateLock);
  void requeue(const Change& change) FL_REQUIRES(kStateLock) { edit(change).phase = ChangePhase::queued; }

  /// Requeues a change whose attempt was only interrupted, or that has other credentials to try. Returns
  /// false for any other failure.
  bool requeue_after(const Change& change, const Error& error) FL_REQUIRES(kStateLock);
  void back_off(const Change& change, Error error) FL_REQUIRES(kStateLock);
  void finish(const Change& change, Result<> outcome = {}) FL_REQUIRES(kStateLock) {
    end(change, ChangePhase::finished, std::move(outcome));
  }
  void give_up(const Change& change, const Error& error) FL_REQUIRES(kStateLock) {
    end(change, ChangePhase::given_up, std::unexpected(error));
  }

  /// A request of the running put may have made its object.
  void on_sent(const Change& change) FL_REQUIRES(kStateLock) { edit(change).on_sent(); }

  /// Sets a put's `moved_version`. The put is then never cancelled, since its object may be in the source.
  void on_moving(const Change& put, std::optional<std::string> version) FL_REQUIRES(kStateLock) {
    edit(put).moved_version = std::move(version);
    edit(put).effect = PutEffect::uncertain;
  }

  /// Wakes the uploader if a change that is due has been waiting for room in the window, or for another
  /// change.
  void notify_if_waiting() FL_REQUIRES(kStateLock);

 private:
  /// No change is a const object. Changes are only handed out as const, so that others can't alter them.
  static Change& edit(const Change& change) { return const_cast<Change&>(change); }

  [[nodiscard]] const Change* last_ordered() const FL_REQUIRES(kStateLock);
  [[nodiscard]] bool is_free_to_start(const Change& change) const FL_REQUIRES(kStateLock);
  [[nodiscard]] bool is_due(const Change& change, Instant now) const FL_REQUIRES(kStateLock);
  [[nodiscard]] std::string_view temporary_part(std::string_view path) const {
    return temporary_part_of(path, overlay_.root_prefix());
  }
  void classify_earlier_changes(const Change& added) FL_REQUIRES(kStateLock);
  void count_for_peers(const Change& change, bool is_unsent);
  void turn_link_into_put(const OverlayFile& original) FL_REQUIRES(kStateLock);
  void end_hold(const Change& change) FL_REQUIRES(kStateLock);
  void end_delays(Instant now, Instant& next) FL_REQUIRES(kStateLock);
  ChangePtr begin_attempt(Change& change, unsigned weight) FL_REQUIRES(kStateLock);
  /// Counts a request as a waiter of the changes while `wait` runs.
  Result<> as_waiter(const Changes& changes, const std::function<Result<>()>& wait) FL_REQUIRES(kStateLock);
  Result<> await_upload(const Changes& changes, const Cancel& cancel) FL_REQUIRES(kStateLock);
  void end(const Change& change, ChangePhase phase, Result<> outcome) FL_REQUIRES(kStateLock);
  void enqueue(Change& change) FL_REQUIRES(kStateLock);
  void find_blocked() FL_REQUIRES(kStateLock);
  void end_backoff(Change& change) FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  ChangeTable& changes_ FL_GUARDED_BY(kStateLock);
  StateJournal& journal_;
  Overlay& overlay_;
  const WorkspaceOptions& options_;
  WorkspacePeers* const peers_;
  const Clock& clock_;

  /// The changes that are neither blocked, held nor backing off, by serial.
  std::map<std::uint64_t, Change*> active_ FL_GUARDED_BY(kStateLock);
  std::set<std::uint64_t> urgent_ FL_GUARDED_BY(kStateLock);  // Those that have not had an attempt.
  UploadOrder order_ FL_GUARDED_BY(kStateLock);
  HeldChanges held_ FL_GUARDED_BY(kStateLock);
  /// The serials of the changes that are backing off, and the same by the time of their retry.
  std::set<std::uint64_t> backing_off_ FL_GUARDED_BY(kStateLock);
  std::set<std::pair<Instant, std::uint64_t>> retries_ FL_GUARDED_BY(kStateLock);
  ChangeDependencies dependencies_ FL_GUARDED_BY(kStateLock);
  /// A change has been refused, or one in dependencies_ has ended.
  bool must_find_blocked_ FL_GUARDED_BY(kStateLock) = false;
  Instant next_search_ FL_GUARDED_BY(kStateLock);
  std::uint64_t last_serial_ FL_GUARDED_BY(kStateLock) = 0;
  WallTime last_made_at_ FL_GUARDED_BY(kStateLock);
  std::uint64_t last_move_ FL_GUARDED_BY(kStateLock) = 0;
  std::uint64_t last_batch_ FL_GUARDED_BY(kStateLock) = 0;
  std::uint64_t last_hurried_ FL_GUARDED_BY(kStateLock) = 0;
  /// What the last call of `start` found: when the next change is due, and whether a due one could not start.
  Instant next_due_ FL_GUARDED_BY(kStateLock);
  bool has_waiting_ FL_GUARDED_BY(kStateLock) = false;
};

}  // namespace feedline::writing
