// What a file's path says about the file's role.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace feedline::writing {

/// A larger file is data, unless its name says otherwise. The index of a large model has a few megabytes.
inline constexpr std::uint64_t kMaxMarkerBytes = 16 * kMiB;

/// "a/b/c" gives "a/b/", "a/" and "".
std::vector<std::string_view> prefixes_above(std::string_view path);

/// A hash of the path with its numbers and hashes left out. It is equal for the shards of one checkpoint.
std::uint64_t pattern_of(std::string_view path, bool is_empty);

/// Whether the name starts with `_` or `.`, which by convention says that the file is no data.
bool has_name_of_marker(std::string_view path);

/// Also true for a name with a word such as "done" or "manifest".
bool may_have_name_of_marker(std::string_view path);

/// The prefix of the files that a marker may stand for. Table formats and Spark store their markers in a
/// folder beside the data, such as `_delta_log`, `.hoodie` or Iceberg's `metadata`.
std::string_view scope_of_marker(std::string_view path);

/// Whether the name is a digest, so that all who write it write the same bytes.
bool is_named_by_content(std::string_view path);

/// Whether the name is that of a log, and whether that of a binary one, as TensorBoard writes them.
bool has_name_of_log(std::string_view path);
bool has_name_of_event_log(std::string_view path);

/// The start of `path`, up to and with the first name that looks temporary, such as "step-1.tmp". Empty if
/// there is none. The path of the mount's top folder, `root`, doesn't count.
std::string_view temporary_part_of(std::string_view path, std::string_view root);

/// The path that this one will probably be renamed to, or else `path` itself.
std::string expected_final_path(std::string_view path, std::string_view root);

}  // namespace feedline::writing
