// The version records and holds of a repository. docs/volume-format.md has their layout.
#pragma once

#include "volumes/erofs/index_tables.h"
#include "volumes/types/volume_types.h"

namespace feedline::volume {

std::string encode_version(const VersionRecord& version);

/// `number` is left at 0, since it is part of the record's key and not of its text.
Result<VersionRecord> decode_version(std::string_view text);

/// Stops GC from freeing an unfinished build's data, and the version that it builds on. It is stored as an
/// empty object whose name has all the fields.
struct BuildHold {
  BuildId build = 0;
  BuildId base = 0;
  WallTime since;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool has_expired() const;
};

std::optional<BuildHold> parse_hold(std::string_view name);

/// Parses the last 16 hexadecimal digits of `text`.
std::optional<BuildId> parse_build_id(std::string_view text);

}  // namespace feedline::volume
