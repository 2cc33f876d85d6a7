#include "metadata/listing_writer.h"

#include "base/units.h"
#include "crypto/hash.h"

namespace feedline {
namespace {

/// A page has about a hundred entries, and takes a few microseconds to read and check.
constexpr std::uint64_t kListingPageBytes = 8 * kKiB;

constexpr std::size_t kPagesPerWrite = 32;

void add_to_totals(Listing::Totals& totals, const ListingPage& page) {
  totals.entries += page.size();
  totals.folders += page.folders();
  totals.bytes += page.bytes();
}

}  // namespace

void ListingWriter::append(const ListingEntry& entry) {
  end_page_if_full(Listing::position_of(entry.name));
  page_.append(entry);
}

void ListingWriter::append(const ListingPage& page, std::size_t index) {
  end_page_if_full(page.position_at(index));
  page_.append(page, index);
}

Listing ListingWriter::finish(bool has_marker) && {
  if (can_write_) {
    end_page();
    write_full_pages();
  }
  if (has_marker) {
    page_.add_marker();
  }
  add_to_totals(written_, page_);
  directory_.shrink_to_fit();
  return {written_, file_, std::move(directory_), std::move(page_)};
}

void ListingWriter::end_page_if_full(std::uint64_t next_position) {
  if (can_write_ && page_.bytes() >= kListingPageBytes &&
      page_.position_at(page_.size() - 1) != next_position) {
    end_page();
    if (full_pages_.size() == kPagesPerWrite) {
      write_full_pages();
    }
  }
}

void ListingWriter::end_page() {
  if (page_.size() > 0) {
    full_pages_.push_back(std::exchange(page_, {}));
  }
}

void ListingWriter::write_full_pages() {
  std::string bytes;
  for (const ListingPage& page : full_pages_) {
    bytes.append(page.row_bytes()).append(page.text());
  }
  const Result<std::uint64_t> start = file_->append(bytes);
  can_write_ = start.has_value();
  std::uint64_t offset = 0;
  for (const ListingPage& page : std::exchange(full_pages_, {})) {
    if (!can_write_) {
      for (std::size_t index = 0; index < page.size(); ++index) {
        page_.append(page, index);
      }
      continue;
    }
    directory_.push_back({.last_position = page.position_at(page.size() - 1),
                          .offset = *start + offset,
                          .hash = hash64(std::string_view(bytes).substr(offset, page.bytes())),
                          .row_bytes = static_cast<std::uint32_t>(page.row_bytes().size()),
                          .text_bytes = static_cast<std::uint32_t>(page.text().size())});
    offset += page.bytes();
    add_to_totals(written_, page);
  }
}

Listing write_pages(const ListingPage& page, std::shared_ptr<ListingFile> file) {
  ListingWriter writer(std::move(file));
  for (std::size_t index = 0; index < page.size(); ++index) {
    writer.append(page, index);
  }
  return std::move(writer).finish(page.has_marker());
}

}  // namespace feedline
