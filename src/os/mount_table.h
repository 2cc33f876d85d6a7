#pragma once

#include <optional>
#include <string>
#include <vector>

namespace feedline {

struct MountEntry {
  std::string label;
  std::string folder;
  std::string type;
};

/// All mounts that this process sees, the oldest first.
std::vector<MountEntry> mount_table();

/// The uppermost mount on a folder.
std::optional<MountEntry> mounted_on(const std::string& folder);

}  // namespace feedline
