#pragma once

#include <map>
#include <optional>

#include "base/result.h"
#include "volumes/erofs/index_tables.h"

namespace feedline::volume {

/// Values by their full names, such as "user.note".
using ExtendedAttributes = std::map<std::string, std::string>;

/// What `stat` shows of a file.
struct InodeStat {
  std::uint32_t mode = 0;  ///< Includes the file type.
  std::uint32_t owner = 0;
  std::uint32_t group = 0;
  std::uint32_t links = 1;
  std::uint32_t device = 0;  ///< As the kernel stores it.
  std::uint32_t nanoseconds = 0;
  std::int64_t seconds = 0;
  std::uint64_t size = 0;

  [[nodiscard]] mode_t type() const { return mode & S_IFMT; }
  [[nodiscard]] bool is_folder() const { return type() == S_IFDIR; }
};

/// Whether a file system would take an attribute of this name.
bool is_attribute_name(std::string_view name);

/// Returns the bytes that follow an inode. Each name must satisfy `is_attribute_name`.
Result<std::string> encode_attributes(const ExtendedAttributes& attributes);
std::optional<ExtendedAttributes> decode_attributes(std::string_view bytes);

/// Whether a folder entry can have this name. "." and ".." count as valid.
bool is_entry_name(std::string_view name);

}  // namespace feedline::volume
