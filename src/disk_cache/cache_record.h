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

/// A hash of a principal, which is who a credential stands for.
using PrincipalId = std::uint64_t;
PrincipalId principal_id(std::string_view principal);

struct CacheRecord {
  std::string version;
  std::uint64_t size = 0;
  std::uint64_t cached_bytes = 0;
  FileId file = 0;
  std::uint64_t position = 0;  ///< A small object's offset in its pack.
  WallTime pinned_until;
  std::vector<PrincipalId> principals;  ///< The source has let these read this version.
  Checksums checksums;                  ///< Only for a small object. A large object has a row for each chunk.

  [[nodiscard]] bool describes(const Object& object) const {
    return file != 0 && version == object.version && size == object.size;
  }
  [[nodiscard]] bool is_packed() const { return size <= kChunkBytes; }
  [[nodiscard]] bool is_pinned() const { return pinned_until > WallClock::now(); }

  /// The record that remains when the bytes are lost: just an unexpired pin, which applies again once the
  /// object is fetched.
  [[nodiscard]] std::optional<CacheRecord> pin_only() const {
    return is_pinned() ? std::optional(CacheRecord{.pinned_until = pinned_until}) : std::nullopt;
  }

  /// If the list is full, drops the oldest principal, which the source then has to authorize again.
  void add_principal(PrincipalId principal);
};

std::string encode_record(const CacheRecord& record);
std::optional<CacheRecord> decode_record(std::string_view bytes);

/// The key of an object's record. A folder's records are adjacent, and come before those of its subfolders.
/// Each version of a huge object has a record of its own, so that a job which has the old version mapped goes
/// on while another reads the new one.
std::string record_key(const Object& object);

/// The prefixes of the records of an object or a folder.
std::vector<std::string> record_prefixes_of(const std::string& origin, const std::string& path);

/// An eviction unit is what the eviction policy tracks as one: either one huge object, or all other objects
/// of one folder. A unit's name is a prefix of its records' keys.
std::string_view eviction_unit_of(std::string_view record_key);

/// The unit's name for users: the origin, and the folder or the huge object.
std::string display_name_of_unit(std::string_view unit);

/// The common prefix of the record keys of everything beneath the folder `prefix`.
std::string record_prefix_of_folder(std::string_view origin, std::string_view prefix);

/// The record key of an object that is not huge, and the common prefix of the record keys of a huge object's
/// versions.
std::string plain_record_key(std::string_view origin, std::string_view key);
std::string huge_record_prefix(std::string_view origin, std::string_view key);

}  // namespace feedline
