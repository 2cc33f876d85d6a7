#pragma once

#include <sys/types.h>

#include <array>
#include <climits>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace feedline::scout {

/// An absolute path. It needs no allocation, since a signal handler may not make one.
class Path {
 public:
  [[nodiscard]] std::string_view view() const { return {text_.data(), size_}; }
  [[nodiscard]] const char* c_str() const { return text_.data(); }

  /// These return false if the path would be too long, or there is no such link.
  bool append(std::string_view text);
  bool assign_link_target(const char* link);
  bool assign_descriptor(int descriptor);

  void truncate(std::size_t size);
  void remove_last_name() { truncate(size_ == 0 ? 0 : view().rfind('/')); }

 private:
  std::array<char, PATH_MAX> text_;  // Ends in a null byte.
  std::size_t size_ = 0;
};

/// Tells which files lie in Feedline's mounts, without a request to a mount.
class MountPaths {
 public:
  void add(std::string folder, dev_t device) { mounts_.emplace_back(std::move(folder) + '/', device); }

  /// Resolves a path as `openat` would, and returns whether it lies in a mount. It follows the links that
  /// lead to the mount, and none within it.
  bool resolve(int folder, const char* path, Path& resolved) const;

  /// Returns whether a descriptor is of a regular file in a mount, and if so its path and size.
  bool identify(int descriptor, Path& path, std::uint64_t& size) const;

 private:
  [[nodiscard]] bool contains(std::string_view path) const;
  bool walk(std::string_view names, Path& resolved, int links_left) const;

  std::vector<std::pair<std::string, dev_t>> mounts_;
};

}  // namespace feedline::scout
