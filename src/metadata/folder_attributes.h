// Modes and times for a source that keeps none. A folder's unusual ones lie in one hidden object, since a
// listing carries no metadata. docs/disk-formats.md has the layout.

#pragma once

#include <map>

#include "metadata/listing.h"

namespace feedline {

inline constexpr std::string_view kAttributesName = ".feedline-attributes";

/// Enough for 200,000 files in one folder.
inline constexpr std::uint64_t kMaxAttributesBytes = 16 * kMiB;

inline constexpr std::uint16_t kRegularFileMode = 0644;
inline constexpr std::uint16_t kDefaultFolderMode = 0755;

struct EntryAttributes {
  std::string version;  ///< They say nothing of another version. Empty for a folder.
  std::uint16_t mode = 0;
  WallTime modified;

  bool operator==(const EntryAttributes&) const = default;
};

/// By name.
using FolderAttributes = std::map<std::string, EntryAttributes, std::less<>>;

/// Whether an entry with this mode needs a line.
bool needs_stored_attributes(EntryKind kind, std::uint16_t mode);

std::string format_attributes(const FolderAttributes& attributes);

/// Lines that it doesn't understand are left out.
FolderAttributes parse_attributes(std::string_view text);

struct StoredAttributes {
  FolderAttributes attributes;
  std::string version;  ///< Empty if the folder has no such object.
};

/// `listed` saves a request, as long as it is current.
Result<StoredAttributes> read_attributes(Source& source, const std::string& prefix,
                                         std::optional<ObjectInfo> listed, const Cancel& cancel);

}  // namespace feedline
