// A source lists a folder in the order of its keys, and a Listing is in the order of positions. For a large
// folder, this is an external merge sort: entries are sorted in runs, which go to a temporary file, and the
// runs are merged a page at a time. So listing a folder takes a few MiB, whatever its size.
#pragma once

#include "metadata/listing.h"

namespace feedline {

/// Not thread-safe.
class ListingSorter {
 public:
  /// A run of this many entries takes about 4 MiB.
  static constexpr std::size_t kRunEntries = 50'000;

  /// `prefix` is the folder's path. If `files` is null, or the disk has no room, the entries stay in memory.
  ListingSorter(std::string prefix, ListingFiles* files, std::size_t run_entries = kRunEntries);

  /// Takes the entries. Call `end_run_if_full` after every thousand or so.
  ListingPage::Builder& builder() { return builder_; }
  Result<> end_run_if_full();

  /// Call it once.
  Result<Listing> finish(const ListingPage::Builder::Amend& amend);

  /// Whether `finish` failed because of the disk. The folder can then be listed again, in memory.
  [[nodiscard]] bool has_damaged_file() const { return has_damaged_file_; }

 private:
  /// Merges and clears runs_. An entry that loses its name to one of another kind goes to `losers` instead.
  Result<Listing> merge_runs(const ListingPage::Builder::Amend& amend, ListingPage::Builder& losers);

  const std::string prefix_;
  ListingFiles* const files_;
  const std::size_t run_entries_;
  bool can_write_runs_;
  bool has_damaged_file_ = false;
  ListingPage::Builder builder_;
  std::size_t entries_to_escape_ = 0;  // Those that the last run left in builder_.
  std::shared_ptr<ListingFile> run_file_;
  std::vector<Listing> runs_;
};

}  // namespace feedline
