// What the index knows of one cached object. docs/disk-formats.md has the layout.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "core/object.h"
#include "disk_cache/block_checksums.h"
#include "disk_cache/data_folder.h"

namespace feedline {

/// A digest of a principal.
using PrincipalId = std::uint64_t;
PrincipalId principal_id(std::string_view principal);

struct CacheRecord {
  std::string version;
  std::uint64_t size = 0;
  std::uint64_t cached_bytes = 0;  ///< How many of the bytes are cached.
  FileId file = 0;
  std::uint64_t position = 0;  ///< Of a small object in its pack.
  WallTime pinned_until;
  std::vector<PrincipalId> principals;  ///< Those whom the source has let read this version.
  Checksums checksums;  ///< Of a small object. Those of a large one's chunks have rows of their own.

  [[nodiscard]] bool describes(const Object& object) const {
    return file != 0 && version == object.version && size == object.size;
  }
  [[nodiscard]] bool is_packed() const { return size <= kChunkBytes; }
  [[nodiscard]] bool is_pinned() const { return pinned_until > WallClock::now(); }

  /// What is kept when the bytes are lost: a pin that has not ended, so that it holds once they are fetched
  /// again.
  [[nodiscard]] std::optional<CacheRecord> pin_only() const {
    return is_pinned() ? std::optional(CacheRecord{.pinned_until = pinned_until}) : std::nullopt;
  }

  /// Makes room by forgetting the oldest, who will be asked about again.
  void add_principal(PrincipalId principal);
};

std::string encode_record(const CacheRecord& record);
std::optional<CacheRecord> decode_record(std::string_view bytes);

/// The name of an object's record. A folder's records are adjacent, and come before its subfolders'.
/// Each version of a huge object has a record of its own, so that a job which has the old one mapped
/// goes on while another reads the new.
std::string record_key(const Object& object);

/// Eviction treats a group as one: the other objects of one folder, or one huge object. It is a prefix
/// of its records' keys.
std::string_view eviction_unit_of(std::string_view record_key);

/// For people: the origin, and the folder or the huge object.
std::string display_name_of_unit(std::string_view unit);

/// The prefix of the keys of all that lies in a folder, given as a prefix.
std::string record_prefix_of_folder(std::string_view origin, std::string_view prefix);

/// The key of an object that is not huge, and the prefix of the keys of one that is.
std::string plain_record_key(std::string_view origin, std::string_view key);
std::string huge_record_prefix(std::string_view origin, std::string_view key);

}  // namespace feedline
