#include "metadata/listing.h"

#include <algorithm>
#include <atomic>

namespace feedline {

Listing::Listing(ListingPage page)
    : totals_{.entries = page.size(), .folders = page.folders(), .bytes = page.bytes()},
      last_page_(std::move(page)) {}

Listing::Listing(Totals totals, std::shared_ptr<ListingFile> file, std::vector<PageLocation> directory,
                 ListingPage last_page)
    : totals_(totals),
      file_(directory.empty() ? nullptr : std::move(file)),
      directory_(std::move(directory)),
      last_page_(std::move(last_page)) {}

Result<std::optional<ListingEntry>> Listing::find(std::string_view name) const {
  const std::size_t number = page_number_of(position_of(name));
  if (number == directory_.size()) {
    return last_page_.find(name);
  }
  return FL_TRY(read_page(number)).find(name);
}

Result<ListingPage> Listing::read_all() const {
  if (!file_) {
    return last_page_;
  }
  if (size() > kMaxEntriesInMemory) {
    return fail(ErrorKind::too_large, "the folder has more than the {} entries that can be sorted in memory",
                kMaxEntriesInMemory);
  }
  ListingPage all;
  if (has_marker()) {
    all.add_marker();
  }
  for (Cursor cursor(*this); FL_TRY(cursor.advance());) {
    all.append(cursor.page(), cursor.index());
  }
  return all;
}

Result<std::uint64_t> Listing::fingerprint() const {
  const std::atomic_ref known(fingerprint_);
  if (known == 0) {
    std::uint64_t hash = has_marker() ? 2 : 1;
    for (std::size_t number = 0; number < directory_.size(); ++number) {
      hash = FL_TRY(read_page(number)).hash_entries(hash);
    }
    known = std::max(last_page_.hash_entries(hash), 1UL);
  }
  return known.load();
}

std::uint64_t Listing::memory_bytes() const {
  return sizeof(Listing) + (directory_.size() * sizeof(PageLocation)) + last_page_.bytes();
}

std::size_t Listing::page_number_of(std::uint64_t position) const {
  return std::ranges::lower_bound(directory_, position, {}, &PageLocation::last_position) -
         directory_.begin();
}

Result<ListingPage> Listing::read_page(std::size_t number) const {
  const PageLocation& location = directory_[number];
  const std::optional<std::string> bytes =
      file_->read(location.offset, std::uint64_t{location.row_bytes} + location.text_bytes, location.hash);
  std::optional<ListingPage> page =
      bytes ? ListingPage::decode(std::string_view(*bytes).substr(0, location.row_bytes),
                                  bytes->substr(location.row_bytes))
            : std::nullopt;
  if (!page) {
    file_->mark_damaged();
    return fail(ErrorKind::failed, "the cached listing of the folder is damaged. Try again");
  }
  return *std::move(page);
}

Result<bool> Listing::Cursor::advance() {
  if (page_number_) {
    ++index_;
  } else {
    FL_TRY(move_to_page(listing_->page_number_of(after_ + 1)));
    index_ = page().index_after(after_);
  }
  while (index_ >= page().size() && *page_number_ < listing_->directory_.size()) {
    FL_TRY(move_to_page(*page_number_ + 1));
  }
  return index_ < page().size();
}

const ListingPage& Listing::Cursor::page() const {
  return page_number_ == listing_->directory_.size() ? listing_->last_page_ : loaded_;
}

Result<> Listing::Cursor::move_to_page(std::size_t number) {
  if (number < listing_->directory_.size()) {
    loaded_ = FL_TRY(listing_->read_page(number));
  }
  page_number_ = number;
  index_ = 0;
  return {};
}

}  // namespace feedline
