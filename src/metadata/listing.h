// One folder's entries, as of one moment. A small listing is one page in memory. A large one has its pages in
// a file, and only their directory in memory, which takes a third of a byte for each entry. A lookup reads
// one page, takes no lock, and leaves the caching of pages to the kernel.
#pragma once

#include <memory>

#include "metadata/listing_files.h"
#include "metadata/listing_page.h"

namespace feedline {

/// The limit for a listing that has to be in memory whole. That many entries take about 400 MiB.
inline constexpr std::size_t kMaxEntriesInMemory = 5'000'000;

/// Immutable, so any thread may read it. A read fails only if the listing's file is damaged. The ListingCache
/// then forgets the listing, so the caller can ask for it again, as `Catalog::for_each` does.
class Listing {
 public:
  struct PageLocation {
    std::uint64_t last_position;
    std::uint64_t offset;
    std::uint64_t hash;
    std::uint32_t row_bytes;
    std::uint32_t text_bytes;
  };

  struct Totals {
    std::uint64_t entries = 0;
    std::uint64_t folders = 0;
    std::uint64_t bytes = 0;  ///< Of all pages.
  };

  class Cursor;

  Listing() = default;
  explicit Listing(ListingPage page);

  /// `last_page` has the marker, and the entries that follow those of the file.
  Listing(Totals totals, std::shared_ptr<ListingFile> file, std::vector<PageLocation> directory,
          ListingPage last_page);

  static std::uint64_t position_of(std::string_view name) { return ListingPage::position_of(name); }

  [[nodiscard]] std::size_t size() const { return totals_.entries; }
  [[nodiscard]] std::size_t folders() const { return totals_.folders; }
  [[nodiscard]] const Totals& totals() const { return totals_; }
  [[nodiscard]] bool has_marker() const { return last_page_.has_marker(); }

  [[nodiscard]] Result<std::optional<ListingEntry>> find(std::string_view name) const;

  /// All entries in memory, for a caller that has to sort them or send them.
  [[nodiscard]] Result<ListingPage> read_all() const;

  /// Equal for listings with the same entries, and never 0. Only the first call reads the pages.
  [[nodiscard]] Result<std::uint64_t> fingerprint() const;

  [[nodiscard]] bool is_damaged() const { return file_ && file_->is_damaged(); }
  [[nodiscard]] std::uint64_t memory_bytes() const;

  /// Null if all entries are in memory.
  [[nodiscard]] const std::shared_ptr<ListingFile>& file() const { return file_; }
  [[nodiscard]] const std::vector<PageLocation>& directory() const { return directory_; }

  /// The entries that are not in the file.
  [[nodiscard]] const ListingPage& last_page() const { return last_page_; }

 private:
  /// The number of the page that has the entries at `position`. That of `last_page_` is the directory's size.
  [[nodiscard]] std::size_t page_number_of(std::uint64_t position) const;
  [[nodiscard]] Result<ListingPage> read_page(std::size_t number) const;

  Totals totals_;
  std::shared_ptr<ListingFile> file_;
  std::vector<PageLocation> directory_;
  ListingPage last_page_;
  mutable std::uint64_t fingerprint_ = 0;  // Accessed atomically. 0 until it is needed.
};

/// Goes through a listing in the order of positions, with one page in memory. The listing must outlive it.
class Listing::Cursor {
 public:
  /// The first `advance` moves to the first entry that comes after the position `after`.
  explicit Cursor(const Listing& listing, std::uint64_t after = 0) : listing_(&listing), after_(after) {}

  /// Returns false at the end.
  Result<bool> advance();

  // These describe the present entry.
  [[nodiscard]] const ListingPage& page() const;
  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] std::uint64_t position() const { return page().position_at(index_); }
  [[nodiscard]] std::string_view name() const { return page().name_at(index_); }
  [[nodiscard]] EntryKind kind() const { return page().kind_at(index_); }
  [[nodiscard]] ListingEntry entry() const { return page().at(index_); }

 private:
  Result<> move_to_page(std::size_t number);

  const Listing* listing_;
  std::uint64_t after_;
  std::optional<std::size_t> page_number_;  // Nothing before the first `advance`.
  ListingPage loaded_;
  std::size_t index_ = 0;
};

/// A listing, or null, and the time at which it was begun. A time of zero means that it has expired.
struct TimedListing {
  std::shared_ptr<const Listing> listing;
  WallTime time;
};

}  // namespace feedline
