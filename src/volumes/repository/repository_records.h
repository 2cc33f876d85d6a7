// The small objects of a store, as docs/volume-format.md has them.
#pragma once

#include "volumes/erofs/index_tables.h"
#include "volumes/types/volume_types.h"

namespace feedline::volume {

std::string encode_version(const VersionRecord& version);

/// The number is in the record's name, and is left at 0.
Result<VersionRecord> decode_version(std::string_view text);

/// Keeps a build's work, and the version that it builds on, from being freed. All of it is in its name.
struct BuildHold {
  BuildId build = 0;
  BuildId base = 0;
  WallTime since;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool has_expired() const;
};

std::optional<BuildHold> parse_hold(std::string_view name);

/// The build whose name ends `text`.
std::optional<BuildId> parse_build_id(std::string_view text);

}  // namespace feedline::volume
