// The order in which changes reach the source.
//
// Sending one at a time would keep the order and take a round trip for each. So changes form waves. Files
// that follow each other and whose paths differ only in their numbers, such as shards or samples, are one
// wave, and are sent side by side. Any other file begins a new wave, which waits for those before it. That is
// how a marker stays behind its data. The changes of one name, and those of one file, always keep their
// order. A change that the source refuses leaves its wave, and holds up only what depends on it.

#pragma once

#include "write/overlay/overlay.h"
#include "write/upload/change_dependencies.h"

namespace feedline::writing {

using Changes = std::vector<std::shared_ptr<Change>>;

/// Equal for the paths of one wave.
std::uint64_t shape_of(std::string_view path, bool is_empty);

/// Every call needs the ledger's lock.
class UploadQueue {
 public:
  /// Takes up the changes that the ledger has recovered.
  explicit UploadQueue(Overlay& ledger);

  /// The caller sets the action, the path, the file, the rank and the shape. The name must be there.
  std::shared_ptr<Change> add(Change change);

  /// Sends a file as of its last commit. An earlier put that hasn't begun may stand for it.
  std::shared_ptr<Change> put(const std::shared_ptr<OverlayFile>& file, Ordering rank);

  /// The rank of a change that its maker is going to wait for, unless writes go back later.
  [[nodiscard]] Ordering acknowledged_rank() const {
    return ledger_.options.write_back ? Ordering::leads : Ordering::follows;
  }

  enum class Reason : std::uint8_t { deleted, moved, replaced };

  /// Calls off a name's last puts, where they haven't begun and nothing else counts on them.
  void call_off(OverlayEntry& name, Reason reason);

  /// Marks as running up to `count` changes that may start. `next` is lowered to when another is due.
  Changes start(std::size_t count, Instant& next);

  /// A change that is due may have been waiting for what has just ended.
  void note_room();

  void finish(Change& change, Result<> outcome);
  void give_up(Change& change, const Error& error);

  /// It is tried again after a pause.
  void note_failure(Change& change, Error error);

  /// Makes all changes so far due, and returns the last serial. Those of attributes wait for more to join
  /// them, unless `all`.
  std::uint64_t hurry(bool all);

  /// Waits until the changes are published. At a failure, it gives up those that are left.
  Result<> await(Lock& lock, const Changes& changes, const Cancel& cancel);

  /// The serials of the changes that are pausing after a failure.
  [[nodiscard]] const std::set<std::uint64_t>& failed() const { return failed_; }

  /// Whether any change up to this serial is running, or could be.
  [[nodiscard]] bool can_move(std::uint64_t serial) const;

 private:
  [[nodiscard]] const Change* last_in_order() const;
  [[nodiscard]] bool is_free_to_start(const Change& change) const;
  [[nodiscard]] bool is_due(const Change& change, Instant now) const;
  [[nodiscard]] const Change* failure_before(const Change& change) const;
  void remove(Change& change);
  void enqueue(Change& change);
  void find_blocked();
  void set_holds_wave(Change& change, bool holds);
  void end_pause(Change& change);

  Overlay& ledger_;
  std::map<std::uint64_t, Change*> queue_;        // By serial. Those that are neither blocked nor pausing.
  std::map<std::uint64_t, std::size_t> leaders_;  // How many changes hold each wave.
  std::set<std::uint64_t> failed_;
  std::set<std::pair<Instant, std::uint64_t>> retries_;  // The same, by when they are due.
  ChangeDependencies dependencies_;
  bool must_find_blocked_ = false;  // A change has been refused, or one in dependencies_ has ended.
  Instant next_search_;
  std::uint64_t last_serial_ = 0;
  std::uint64_t last_wave_ = 0;
  std::uint64_t urgent_until_ = 0;
  Instant next_look_;
  bool has_waiting_ = false;  // At the last look, something was due and could not start.
};

}  // namespace feedline::writing
