#include "metadata/listing.h"

#include <algorithm>
#include <climits>

#include "base/log.h"
#include "base/packing.h"
#include "crypto/hash.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

constexpr unsigned kModeBits = kPermissionBits | kModeGiven | kTimeGiven;

/// Of several entries with one name, the kind with the lowest rank gets the name.
int rank_in_clash(EntryKind kind) {
  return kind == EntryKind::folder ? 0 : 1 + std::to_underlying(kind);
}

Escape escape_for_clash(EntryKind kind) {
  return kind == EntryKind::link ? Escape::link : Escape::file;
}

}  // namespace

/// The result fits a signed file offset.
std::uint64_t Listing::position_of(std::string_view name) {
  return (hash64(name) >> 2U) + kReservedPositions + 1;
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
          .mode = object.mode};
}

bool is_valid_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." && !name.contains('/') &&
         !name.contains('\0') && !name.starts_with(kInternalPrefix);
}

ListingEntry Listing::at(std::size_t index) const {
  const Row& row = rows_[index];
  return {.name = std::string(name_of(row)),
          .kind = kind_at(index),
          .version = text_.substr(row.text_offset + row.name_bytes, row.version_bytes),
          .size = row.size,
          .modified = WallTime(Duration(row.modified)),
          .mode = row.mode};
}

std::size_t Listing::index_after(std::uint64_t position) const {
  return std::ranges::upper_bound(rows_, position, {}, &Row::position) - rows_.begin();
}

std::optional<ListingEntry> Listing::find(std::string_view name) const {
  const std::uint64_t position = position_of(name);
  for (std::size_t index = index_after(position - 1); index < size() && position_at(index) == position;
       ++index) {
    if (name_at(index) == name) {
      return at(index);
    }
  }
  return std::nullopt;
}

std::uint64_t Listing::memory_bytes() const {
  return sizeof(Listing) + row_bytes().size() + text_.size();
}

std::uint64_t Listing::fingerprint() const {
  std::uint64_t hash = has_marker() ? 1 : 0;
  for (Row row : rows_) {
    hash = hash64(text().substr(std::exchange(row.text_offset, 0), row.name_bytes + row.version_bytes), hash);
    hash = hash64(bytes_of(row), hash);
  }
  return hash;
}

std::string_view Listing::row_bytes() const {
  return bytes_of(rows_);
}

std::optional<Listing> Listing::decode(std::string_view row_bytes, std::string text) {
  Listing listing;
  listing.rows_ = unpack<Row>(row_bytes, row_bytes.size() / sizeof(Row)).value_or({});
  listing.text_ = std::move(text);
  for (const Row& row : listing.rows_) {
    if (std::uint64_t{row.text_offset} + row.name_bytes + row.version_bytes > listing.text_.size() ||
        row.kind > std::to_underlying(EntryKind::link) || !is_valid_name(listing.name_of(row))) {
      return std::nullopt;
    }
    listing.folders_ += row.kind == std::to_underlying(EntryKind::folder) ? 1 : 0;
  }
  if (!row_bytes.empty() || !std::ranges::is_sorted(listing.rows_, {}, &Row::position)) {
    return std::nullopt;
  }
  return listing;
}

void Listing::Builder::add_object(std::string_view name, const ObjectInfo& object) {
  if (name.empty() && object.size == 0) {
    has_marker_ = true;
  } else {
    add(entry_for(name, object));
  }
}

void Listing::Builder::add_folder(std::string_view name, const ObjectInfo& details) {
  add({.name = std::string(name),
       .kind = EntryKind::folder,
       .modified = details.modified,
       .mode = details.mode});
}

void Listing::Builder::add(ListingEntry entry) {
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

void Listing::Builder::add_as_named(const ListingEntry& entry) {
  listing_.rows_.push_back({.position = position_of(entry.name),
                            .size = entry.size,
                            .modified = entry.modified.time_since_epoch().count(),
                            .text_offset = static_cast<std::uint32_t>(listing_.text_.size()),
                            .name_bytes = static_cast<std::uint8_t>(entry.name.size()),
                            .version_bytes = static_cast<std::uint8_t>(entry.version.size()),
                            .mode = static_cast<std::uint16_t>(entry.mode & kModeBits),
                            .kind = static_cast<std::uint16_t>(std::to_underlying(entry.kind) & 3U)});
  listing_.text_.append(entry.name).append(entry.version);
}

std::vector<ListingEntry> Listing::Builder::sort_rows() {
  std::vector<Row>& rows = listing_.rows_;
  const auto rank = [&](const Row& row) {
    return std::pair(listing_.name_of(row), rank_in_clash(static_cast<EntryKind>(row.kind)));
  };
  std::ranges::sort(rows, [&](const Row& left, const Row& right) {
    return left.position != right.position ? left.position < right.position : rank(left) < rank(right);
  });
  const auto have_one_name = [&](const Row& left, const Row& right) {
    return left.position == right.position && listing_.name_of(left) == listing_.name_of(right);
  };
  std::vector<ListingEntry> losers;
  for (std::size_t index = 1; index < rows.size(); ++index) {
    if (rows[index - 1].kind != rows[index].kind && have_one_name(rows[index - 1], rows[index])) {
      losers.push_back(listing_.at(index));
    }
  }
  rows.erase(std::ranges::unique(rows, have_one_name).begin(), rows.end());
  return losers;
}

void Listing::Builder::add_escaped_entries(std::string_view prefix) {
  // A name that is too long is split across `part` folders. Each entry here is the remainder of such a name,
  // and only names that are split at this point belong in this listing.
  const std::string_view part_folders = part_folders_of(prefix);
  if (!part_folders.empty()) {
    for (std::size_t index = 0; index < listing_.size(); ++index) {
      entries_to_escape_.push_back(listing_.at(index));
    }
    for (ListingEntry& entry : entries_to_escape_) {
      entry.name.insert(0, key_of_path(part_folders));
    }
    listing_ = {};
    has_marker_ = false;
  }
  std::erase_if(entries_to_escape_, [](const ListingEntry& entry) { return is_internal_name(entry.name); });
  std::ranges::sort(entries_to_escape_, {}, [](const ListingEntry& entry) {
    return std::pair(std::string_view(entry.name), rank_in_clash(entry.kind));
  });

  std::vector<ListingEntry> escaped = sort_rows();
  for (ListingEntry& entry : escaped) {
    entry.name = escape_name(entry.name, escape_for_clash(entry.kind));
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
      const std::size_t slash = entry.name.find('/');
      add_as_named(slash == std::string::npos
                       ? entry
                       : ListingEntry{.name = entry.name.substr(0, slash), .kind = EntryKind::folder});
    }
  }
  sort_rows();
}

Listing Listing::Builder::finish(std::string_view prefix, const Amend& amend) && {
  add_escaped_entries(prefix);
  std::vector<Row>& rows = listing_.rows_;
  for (std::size_t index = 0; amend && index < rows.size(); ++index) {
    ListingEntry entry = listing_.at(index);
    amend(entry);
    rows[index].mode = entry.mode & kModeBits;
    rows[index].modified = entry.modified.time_since_epoch().count();
  }
  if (has_marker_) {
    listing_.text_.insert(0, 1, '/');
    std::ranges::for_each(rows, [](Row& row) { ++row.text_offset; });
  }
  rows.shrink_to_fit();
  listing_.text_.shrink_to_fit();
  listing_.folders_ = std::ranges::count(rows, std::to_underlying(EntryKind::folder),
                                         [](const Row& row) { return +row.kind; });
  return std::move(listing_);
}

}  // namespace feedline
