#include "os/mount_table.h"

#include <mntent.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

namespace feedline {

std::vector<MountEntry> mount_table() {
  const std::unique_ptr<FILE, decltype([](FILE* file) { ::endmntent(file); })> table(
      ::setmntent("/proc/self/mounts", "re"));
  std::vector<MountEntry> entries;
  mntent entry{};
  std::array<char, 8UL * PATH_MAX> text{};
  while (table && ::getmntent_r(table.get(), &entry, text.data(), text.size()) != nullptr) {
    entries.push_back({.label = entry.mnt_fsname, .folder = entry.mnt_dir, .type = entry.mnt_type});
  }
  return entries;
}

std::optional<MountEntry> mounted_on(const std::string& folder) {
  const std::vector<MountEntry> entries = mount_table();
  const auto found = std::ranges::find_last(entries, folder, &MountEntry::folder);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

}  // namespace feedline
