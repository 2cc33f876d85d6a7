#pragma once

#include "metadata/listing.h"

namespace feedline {

/// Makes a Listing from entries that come in the order of their positions, by appending pages to a file. If
/// the file is null or refuses a write, the remaining entries stay in memory.
class ListingWriter {
 public:
  explicit ListingWriter(std::shared_ptr<ListingFile> file) : file_(std::move(file)), can_write_(file_) {}

  void append(const ListingEntry& entry);
  void append(const ListingPage& page, std::size_t index);

  [[nodiscard]] std::size_t entries_in_memory() const { return page_.size(); }

  Listing finish(bool has_marker) &&;

 private:
  /// Entries with one position always share a page, so that a lookup reads only one.
  void end_page_if_full(std::uint64_t next_position);
  void end_page();
  void write_full_pages();

  const std::shared_ptr<ListingFile> file_;
  bool can_write_;
  ListingPage page_;
  std::vector<ListingPage> full_pages_;  // Not yet written.
  std::vector<Listing::PageLocation> directory_;
  Listing::Totals written_;
};

/// The entries of `page` as a listing with its pages in `file`.
Listing write_pages(const ListingPage& page, std::shared_ptr<ListingFile> file);

}  // namespace feedline
