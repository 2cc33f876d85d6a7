// This machine's side of all stores, for volumes and images alike.
//
// A store on one of the machine's own disks is used in place. Of any other, the machine keeps a copy of what
// it has opened or preloaded. A copy is itself a store in a folder, so the kernel mounts both in one way.
#pragma once

#include "base/mutex.h"
#include "formats/volume/store/indexes.h"
#include "formats/volume/store/sweep.h"
#include "formats/volume/store/turns.h"
#include "formats/volume/tally.h"

namespace feedline::volume {

/// Thread-safe.
class Stores {
 public:
  using OpenView = std::function<Result<std::shared_ptr<View>>(const Place& store)>;

  Stores(Cache& cache, std::uint64_t memory, OpenView open_view);

  Result<std::shared_ptr<Depot>> open(const Place& store);

  /// The daemon's own store, and the copies.
  [[nodiscard]] std::vector<std::string> own_folders() const;

  /// One of those, or a store that is used in place and only read.
  std::shared_ptr<Depot> open_folder(const std::string& folder) {
    return std::make_shared<Depot>(folder, allowance_);
  }
  [[nodiscard]] bool is_copy(const Shelf& shelf) const {
    return shelf.depot().path_of("").starts_with(folder_ + "/copies/");
  }

  /// The machine's copy of a shelf, or the shelf itself if that is used in place.
  Shelf local_of(const Shelf& shelf);

  /// Asks the store, for a few seconds at most. In an outage the copy answers, to credentials that the store
  /// has accepted before.
  Result<Version> find(const Shelf& shelf, std::uint32_t number, const Cancel& cancel);

  Result<Edition> open(const Shelf& shelf, const Version& version, const Cancel& cancel);

  /// The same with the store's own index, whatever is known of it.
  Result<Edition> open_afresh(const Shelf& shelf, const Version& version, const Cancel& cancel);

  enum class Trust : std::uint8_t { what_is_whole, nothing };

  /// Puts all of it on this machine, and returns how much that fetched.
  Result<std::uint64_t> bring(const Edition& edition, Trust trust, Tally& tally, const Cancel& cancel);

  /// Drops the machine's copy of a version, or with 0 of all.
  Result<Swept> drop_copy(const Shelf& shelf, std::uint32_t number, const Cancel& cancel);

  /// Frees what nothing uses, in the store and in the copy. What a mount keeps goes at a later `tidy`.
  Result<Swept> sweep(const Shelf& shelf, const Cancel& cancel);

  /// Call it now and then.
  void tidy(const Cancel& cancel);

  /// Held while a shelf is being built on, and while its copy changes.
  Turns& turns() { return turns_; }
  MemoryBudget& builders() { return builders_; }

  /// What one build may have of bytes on their way in, and again of those on their way out.
  [[nodiscard]] std::uint64_t window() const { return window_; }
  [[nodiscard]] std::string workshop_of(const Shelf& shelf) const {
    return folder_ + "/builds/" + shelf.id();
  }
  [[nodiscard]] const std::string& folder() const { return folder_; }
  Allowance& allowance() { return allowance_; }

 private:
  Result<Swept> sweep_one(const Shelf& shelf, const std::set<BuildId>& mounted, const Cancel& cancel);
  Result<Swept> sweep_copy(const Shelf& copy, const Cancel& cancel);
  void sweep_later(const Shelf& shelf, Swept swept);
  void note_leftovers();

  const std::string folder_;
  const std::uint64_t window_;
  const OpenView open_view_;
  Allowance allowance_;
  Indexes indexes_;
  Turns turns_;
  MemoryBudget builders_;

  Mutex mutex_;
  std::map<std::string, Shelf> untidy_;  // Guarded by mutex_. By their ids.
};

/// Gives a store a few seconds to answer, since a user would rather hear of an outage than sit through it.
template <class Ask>
auto promptly(const Cancel& cancel, const Ask& ask, Duration limit = 6s) {
  const Cancel late = cancel_after(limit);
  auto answer = ask([&] { return late() || cancel(); });
  if (!answer && answer.error().kind == ErrorKind::cancelled && !cancel()) {
    answer = fail(ErrorKind::unavailable, "{}. Check the endpoint and the network", answer.error().message);
  }
  return answer;
}

}  // namespace feedline::volume
