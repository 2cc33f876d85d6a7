// Entries of one folder in memory, in the order of their positions. A page has all of a small folder, or some
// of a large one. docs/disk-formats.md has the layout.
//
// An entry's position is a hash of its name. So a position means the same in every listing of a folder, and a
// reader that goes on in a newer listing, or with a newer worker, still meets each name once.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/object.h"
#include "sources/source.h"

namespace feedline {

enum class EntryKind : std::uint8_t { file, folder, link };

struct ListingEntry {
  std::string name;
  EntryKind kind = EntryKind::file;
  std::string version;  ///< The version and the size are meaningless for a folder.
  std::uint64_t size = 0;
  WallTime modified;
  std::uint16_t mode = 0;  ///< With the flags of source.h.
  Owner owner;
  WallTime changed;  ///< Its ctime, if its attributes or its name have changed since it was last written.
};

/// Few entries have an owner or a time of change, so these are stored only where one is set. They then take
/// kOptionalFieldsBytes, and otherwise the string is empty.
inline constexpr std::size_t kOptionalFieldsBytes = 16;
std::string pack_optional_fields(const ListingEntry& entry);
void unpack_optional_fields(std::string_view bytes, ListingEntry& entry);

/// The object behind a file or a link in the folder `prefix`.
Object object_for(const std::string& origin, std::string_view prefix, const ListingEntry& entry);

/// The entry for an object. `name` is the part of its key that follows the folder's prefix.
ListingEntry entry_for(std::string_view name, const ObjectInfo& object);

/// Whether a file system can show this as one name, and it is not one of Feedline's own.
bool is_valid_name(std::string_view name);

/// Of several entries with one name, the kind with the lowest rank gets the name.
int rank_in_clash(EntryKind kind);

/// The name of a file or a link that has lost its own name to an entry of another kind.
std::string name_after_clash(const ListingEntry& entry);

/// Any number of threads may call its const methods.
class ListingPage {
 public:
  /// Positions start above this, so that a frontend can use the lower ones for "." and "..".
  static constexpr std::uint64_t kReservedPositions = 2;

  class Builder;

  static std::uint64_t position_of(std::string_view name);

  // These two add an entry at the end. Its position must not be below that of the last entry.
  void append(const ListingEntry& entry);
  void append(const ListingPage& other, std::size_t index);

  void add_marker();

  [[nodiscard]] std::size_t size() const { return rows_.size(); }
  [[nodiscard]] std::size_t folders() const { return folders_; }

  /// Whether the source has a folder marker: an empty object whose key is the folder's own prefix.
  [[nodiscard]] bool has_marker() const { return text_.starts_with('/'); }

  [[nodiscard]] ListingEntry at(std::size_t index) const;
  [[nodiscard]] EntryKind kind_at(std::size_t index) const {
    return static_cast<EntryKind>(rows_[index].kind);
  }
  [[nodiscard]] std::string_view name_at(std::size_t index) const { return name_of(rows_[index]); }
  [[nodiscard]] std::uint64_t position_at(std::size_t index) const { return rows_[index].position; }

  /// The index of the first entry that comes after `position`.
  [[nodiscard]] std::size_t index_after(std::uint64_t position) const;
  [[nodiscard]] std::optional<ListingEntry> find(std::string_view name) const;

  [[nodiscard]] std::uint64_t bytes() const { return row_bytes().size() + text_.size(); }

  /// Equal for pages with the same entries.
  [[nodiscard]] std::uint64_t fingerprint() const { return hash_entries(has_marker() ? 1 : 0); }

  /// Continues a hash of earlier entries with these.
  [[nodiscard]] std::uint64_t hash_entries(std::uint64_t hash) const;

  /// On disk and between peers, a page is these two strings: its fixed-size rows, and the names and
  /// versions.
  [[nodiscard]] std::string_view row_bytes() const;
  [[nodiscard]] std::string_view text() const { return text_; }
  static std::optional<ListingPage> decode(std::string_view row_bytes, std::string text);

 private:
  struct Row {
    std::uint64_t position;
    std::uint64_t size;
    std::int64_t modified;
    std::uint32_t text_offset : 31;  // Where the name begins. The version and any optional fields follow it.
    std::uint32_t has_optional_fields : 1;
    std::uint8_t name_bytes;
    std::uint8_t version_bytes;
    std::uint16_t mode : 14;
    std::uint16_t kind : 2;

    [[nodiscard]] std::size_t text_bytes() const {
      return name_bytes + version_bytes + (has_optional_fields * kOptionalFieldsBytes);
    }
  };

  [[nodiscard]] std::string_view name_of(const Row& row) const {
    return text().substr(row.text_offset, row.name_bytes);
  }

  std::vector<Row> rows_;
  std::string text_;
  std::size_t folders_ = 0;
};

/// Takes names in any order, and ignores duplicates.
///
/// If several entries have one name, a folder gets the name, or else a file. The other entries, and names
/// that a file system can't show, get escaped names. Only Feedline's own hidden objects are left out.
class ListingPage::Builder {
 public:
  /// These take what follows the folder's prefix in a key, without a folder's last slash.
  void add_object(std::string_view name, const ObjectInfo& object);
  void add_folder(std::string_view name, const ObjectInfo& details = {});

  /// For an entry whose name is valid, and is to be shown as it is.
  void add_as_named(const ListingEntry& entry) { page_.append(entry); }

  /// For an entry whose name has been escaped. If that has made it too long, its first `part` folder is
  /// added.
  void add_escaped(const ListingEntry& entry);

  [[nodiscard]] std::size_t size() const { return page_.size() + entries_to_escape_.size(); }

  /// Removes and returns the entries whose names need no escape, by position, name and rank. Duplicates and
  /// clashes are left for the caller to resolve. Not for a `part` folder.
  ListingPage take_sorted_run();

  /// May change the attributes of an entry.
  using Amend = std::function<void(ListingEntry& entry)>;

  /// `prefix` is the folder's path. If names had to be escaped, one of them is logged.
  ListingPage finish(std::string_view prefix, const Amend& amend = {}) &&;

 private:
  void add(ListingEntry entry);

  void sort_rows();

  /// Sorts the rows and drops duplicates. Returns the entries that lost their name to an entry of another
  /// kind.
  std::vector<ListingEntry> sort_and_deduplicate();
  void add_escaped_entries(std::string_view prefix);

  ListingPage page_;
  std::vector<ListingEntry> entries_to_escape_;  // With their names as the keys have them.
  bool has_marker_ = false;
};

}  // namespace feedline
