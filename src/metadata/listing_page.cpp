#include "metadata/listing_page.h"

#include <algorithm>
#include <climits>

#include "base/log.h"
#include "base/packing.h"
#include "crypto/hash.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

constexpr unsigned kModeBits = kPermissionBits | kModeGiven | kTimeGiven;
constexpr std::uint32_t kTextOffsetBits = INT32_MAX;

Escape escape_for_clash(EntryKind kind) {
  return kind == EntryKind::link ? Escape::link : Escape::file;
}

}  // namespace

int rank_in_clash(EntryKind kind) {
  return kind == EntryKind::folder ? 0 : 1 + std::to_underlying(kind);
}

std::string name_after_clash(const ListingEntry& entry) {
  return escape_name(entry.name, escape_for_clash(entry.kind));
}

/// The result fits a signed file offset.
std::uint64_t ListingPage::position_of(std::string_view name) {
  return (hash64(name) >> 2U) + kReservedPositions + 1;
}

std::string pack_optional_fields(const ListingEntry& entry) {
  const bool is_set = entry.owner != Owner() || entry.changed != WallTime();
  return is_set ? pack(entry.owner, entry.changed.time_since_epoch().count()) : "";
}

void unpack_optional_fields(std::string_view bytes, ListingEntry& entry) {
  entry.owner = unpack<Owner>(bytes).value_or(Owner());
  entry.changed = WallTime(Duration(unpack<std::int64_t>(bytes).value_or(0)));
}

Object object_for(const std::string& origin, std::string_view prefix, const ListingEntry& entry) {
  return {
      .origin = origin,
      .key = std::string(prefix).append(entry.name).append(entry.kind == EntryKind::link ? kLinkSuffix : ""),
      .version = entry.version,
      .size = entry.size};
}

ListingEntry entry_for(std::string_view name, const ObjectInfo& object) {
  const bool link = name.size() > kLinkSuffix.size() && name.ends_with(kLinkSuffix) && object.size > 0 &&
                    object.size < PATH_MAX;
  return {.name = std::string(name.substr(0, name.size() - (link ? kLinkSuffix.size() : 0))),
          .kind = link ? EntryKind::link : EntryKind::file,
          .version = object.version,
          .size = object.size,
          .modified = object.modified,
          .mode = object.mode,
          .owner = object.owner};
}

bool is_valid_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." && !name.contains('/') &&
         !name.contains('\0') && !name.starts_with(kInternalPrefix);
}

void ListingPage::append(const ListingEntry& entry) {
  const std::string optional_fields = pack_optional_fields(entry);
  rows_.push_back({.position = position_of(entry.name),
                   .size = entry.size,
                   .modified = entry.modified.time_since_epoch().count(),
                   .text_offset = static_cast<std::uint32_t>(text_.size()) & kTextOffsetBits,
                   .has_optional_fields = optional_fields.empty() ? 0U : 1U,
                   .name_bytes = static_cast<std::uint8_t>(entry.name.size()),
                   .version_bytes = static_cast<std::uint8_t>(entry.version.size()),
                   .mode = static_cast<std::uint16_t>(entry.mode & kModeBits),
                   .kind = static_cast<std::uint16_t>(std::to_underlying(entry.kind) & 3U)});
  text_.append(entry.name).append(entry.version).append(optional_fields);
  folders_ += entry.kind == EntryKind::folder ? 1 : 0;
}

void ListingPage::append(const ListingPage& other, std::size_t index) {
  Row& row = rows_.emplace_back(other.rows_[index]);
  const std::string_view text = other.text().substr(row.text_offset, row.text_bytes());
  row.text_offset = static_cast<std::uint32_t>(text_.size()) & kTextOffsetBits;
  text_.append(text);
  folders_ += other.kind_at(index) == EntryKind::folder ? 1 : 0;
}

void ListingPage::add_marker() {
  text_.insert(0, 1, '/');
  std::ranges::for_each(rows_, [](Row& row) { ++row.text_offset; });
}

ListingEntry ListingPage::at(std::size_t index) const {
  const Row& row = rows_[index];
  ListingEntry entry{.name = std::string(name_of(row)),
                     .kind = kind_at(index),
                     .version = text_.substr(row.text_offset + row.name_bytes, row.version_bytes),
                     .size = row.size,
                     .modified = WallTime(Duration(row.modified)),
                     .mode = row.mode};
  if (row.has_optional_fields != 0) {
    unpack_optional_fields(text().substr(row.text_offset + row.name_bytes + row.version_bytes), entry);
  }
  return entry;
}

std::size_t ListingPage::index_after(std::uint64_t position) const {
  return std::ranges::upper_bound(rows_, position, {}, &Row::position) - rows_.begin();
}

std::optional<ListingEntry> ListingPage::find(std::string_view name) const {
  const std::uint64_t position = position_of(name);
  for (std::size_t index = index_after(position - 1); index < size() && position_at(index) == position;
       ++index) {
    if (name_at(index) == name) {
      return at(index);
    }
  }
  return std::nullopt;
}

std::uint64_t ListingPage::hash_entries(std::uint64_t hash) const {
  for (Row row : rows_) {
    hash = hash64(text().substr(row.text_offset, row.text_bytes()), hash);
    row.text_offset = 0;
    hash = hash64(bytes_of(row), hash);
  }
  return hash;
}

std::string_view ListingPage::row_bytes() const {
  return bytes_of(rows_);
}

std::optional<ListingPage> ListingPage::decode(std::string_view row_bytes, std::string text) {
  ListingPage page;
  page.rows_ = unpack<Row>(row_bytes, row_bytes.size() / sizeof(Row)).value_or({});
  page.text_ = std::move(text);
  for (const Row& row : page.rows_) {
    if (row.text_offset + row.text_bytes() > page.text_.size() ||
        row.kind > std::to_underlying(EntryKind::link) || !is_valid_name(page.name_of(row))) {
      return std::nullopt;
    }
    page.folders_ += row.kind == std::to_underlying(EntryKind::folder) ? 1 : 0;
  }
  if (!row_bytes.empty() || !std::ranges::is_sorted(page.rows_, {}, &Row::position)) {
    return std::nullopt;
  }
  return page;
}

void ListingPage::Builder::add_object(std::string_view name, const ObjectInfo& object) {
  if (name.empty() && object.size == 0) {
    has_marker_ = true;
  } else {
    add(entry_for(name, object));
  }
}

void ListingPage::Builder::add_folder(std::string_view name, const ObjectInfo& details) {
  add({.name = std::string(name),
       .kind = EntryKind::folder,
       .modified = details.modified,
       .mode = details.mode,
       .owner = details.owner});
}

void ListingPage::Builder::add(ListingEntry entry) {
  // A name with a slash would lie in another folder, whose own listing has it.
  if (entry.name.contains('/')) {
    return;
  }
  if (needs_escape(entry.name)) {
    entries_to_escape_.push_back(std::move(entry));
  } else {
    add_as_named(entry);
  }
}

void ListingPage::Builder::add_escaped(const ListingEntry& entry) {
  const std::size_t slash = entry.name.find('/');
  add_as_named(slash == std::string::npos
                   ? entry
                   : ListingEntry{.name = entry.name.substr(0, slash), .kind = EntryKind::folder});
}

ListingPage ListingPage::Builder::take_sorted_run() {
  sort_rows();
  return std::exchange(page_, {});
}

void ListingPage::Builder::sort_rows() {
  const auto rank = [&](const Row& row) {
    return std::pair(page_.name_of(row), rank_in_clash(static_cast<EntryKind>(row.kind)));
  };
  std::ranges::sort(page_.rows_, [&](const Row& left, const Row& right) {
    return left.position != right.position ? left.position < right.position : rank(left) < rank(right);
  });
}

std::vector<ListingEntry> ListingPage::Builder::sort_and_deduplicate() {
  sort_rows();
  std::vector<Row>& rows = page_.rows_;
  const auto have_one_name = [&](const Row& left, const Row& right) {
    return left.position == right.position && page_.name_of(left) == page_.name_of(right);
  };
  std::vector<ListingEntry> losers;
  for (std::size_t index = 1; index < rows.size(); ++index) {
    if (rows[index - 1].kind != rows[index].kind && have_one_name(rows[index - 1], rows[index])) {
      losers.push_back(page_.at(index));
    }
  }
  rows.erase(std::ranges::unique(rows, have_one_name).begin(), rows.end());
  return losers;
}

void ListingPage::Builder::add_escaped_entries(std::string_view prefix) {
  // A name that is too long is split across `part` folders. Each entry here is the remainder of such a name,
  // and only names that are split at this point belong in this listing.
  const std::string_view part_folders = part_folders_of(prefix);
  if (!part_folders.empty()) {
    for (std::size_t index = 0; index < page_.size(); ++index) {
      entries_to_escape_.push_back(page_.at(index));
    }
    for (ListingEntry& entry : entries_to_escape_) {
      entry.name.insert(0, key_of_path(part_folders));
    }
    page_ = {};
    has_marker_ = false;
  }
  std::erase_if(entries_to_escape_, [](const ListingEntry& entry) { return is_internal_name(entry.name); });
  std::ranges::sort(entries_to_escape_, {}, [](const ListingEntry& entry) {
    return std::pair(std::string_view(entry.name), rank_in_clash(entry.kind));
  });

  std::vector<ListingEntry> escaped = sort_and_deduplicate();
  for (ListingEntry& entry : escaped) {
    entry.name = name_after_clash(entry);
  }
  const ListingEntry* winner = nullptr;
  for (const ListingEntry& entry : entries_to_escape_) {
    winner = winner != nullptr && winner->name == entry.name ? winner : &entry;
    const bool has_clash =
        entry.kind != winner->kind || (entry.name.empty() && entry.kind == EntryKind::file);
    escaped.push_back(entry);
    escaped.back().name = escape_name(entry.name, has_clash ? escape_for_clash(entry.kind) : Escape::name);
  }
  if (escaped.empty()) {
    return;
  }
  if (part_folders.empty()) {
    log::info("{} has keys that are shown under escaped names, such as {}", printable(prefix),
              printable(escaped.front().name));
  }
  for (ListingEntry& entry : escaped) {
    if (entry.name.starts_with(part_folders)) {
      entry.name.erase(0, part_folders.size());
      add_escaped(entry);
    }
  }
  sort_and_deduplicate();
}

ListingPage ListingPage::Builder::finish(std::string_view prefix, const Amend& amend) && {
  add_escaped_entries(prefix);
  if (amend) {
    const ListingPage listed = std::exchange(page_, {});
    for (std::size_t index = 0; index < listed.size(); ++index) {
      ListingEntry entry = listed.at(index);
      amend(entry);
      page_.append(entry);
    }
  }
  std::vector<Row>& rows = page_.rows_;
  if (has_marker_) {
    page_.add_marker();
  }
  rows.shrink_to_fit();
  page_.text_.shrink_to_fit();
  page_.folders_ = std::ranges::count(rows, std::to_underlying(EntryKind::folder),
                                      [](const Row& row) { return +row.kind; });
  return std::move(page_);
}

}  // namespace feedline
