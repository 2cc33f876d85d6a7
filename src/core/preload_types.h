// What a preload fetches, and how far it is. The members of a cluster send these to each other.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace feedline {

/// Objects of a view.
struct PreloadSelection {
  std::vector<std::string> paths;     ///< Files and folders, relative to the view's root. Each must exist.
  std::vector<std::string> trees;     ///< Prefixes of folders, with all beneath them.
  std::vector<std::string> folders;   ///< Prefixes of folders, without their subfolders.
  std::vector<std::string> recorded;  ///< Keys that come before all others. They may be missing.
};

struct PreloadProgress {
  std::uint64_t files = 0;  ///< This and the next two grow until the scan is over.
  std::uint64_t bytes = 0;
  std::uint64_t disk_bytes = 0;  ///< What the files take in a disk cache.
  std::uint64_t done_bytes = 0;
  bool scanned = false;
};

}  // namespace feedline
