#include "scout/mount_paths.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <charconv>

#include "scout/system_call.h"

namespace feedline::scout {
namespace {

/// Each link that is being followed takes a Path of the handler's stack.
constexpr int kMaxNestedLinks = 8;

}  // namespace

bool Path::append(std::string_view text) {
  if (size_ + text.size() >= text_.size()) {
    return false;
  }
  std::ranges::copy(text, text_.begin() + size_);
  truncate(size_ + text.size());
  return true;
}

bool Path::assign_link_target(const char* link) {
  const long size = system_call(SYS_readlink, link, text_.data(), text_.size() - 1);
  truncate(std::max(size, 0L));
  return size > 0;
}

bool Path::assign_descriptor(int descriptor) {
  constexpr std::string_view kFolder = "/proc/self/fd/";
  std::array<char, 32> link{};
  std::to_chars(std::ranges::copy(kFolder, link.begin()).out, link.end() - 1, descriptor);
  return assign_link_target(descriptor == AT_FDCWD ? "/proc/self/cwd" : link.data());
}

void Path::truncate(std::size_t size) {
  size_ = size;
  text_[size] = '\0';
}

bool MountPaths::resolve(int folder, const char* path, Path& resolved) const {
  const std::string_view names = path != nullptr ? path : "";
  resolved.truncate(0);
  if (names.empty() || (names.front() != '/' && !resolved.assign_descriptor(folder))) {
    return false;
  }
  if (resolved.view() == "/") {
    resolved.truncate(0);
  }
  // No name in a mount's own path is a link, so the usual path needs no system call.
  if (contains(names) && !names.contains("/.") && !names.contains("//") && !names.ends_with('/')) {
    return resolved.append(names);
  }
  return walk(names, resolved, kMaxNestedLinks) && contains(resolved.view());
}

bool MountPaths::identify(int descriptor, Path& path, std::uint64_t& size) const {
  struct stat status{};
  if (system_call(SYS_fstat, descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
      !std::ranges::contains(mounts_, status.st_dev, &decltype(mounts_)::value_type::second)) {
    return false;
  }
  size = status.st_size;
  return path.assign_descriptor(descriptor) && contains(path.view());
}

bool MountPaths::contains(std::string_view path) const {
  return std::ranges::any_of(mounts_, [&](const auto& mount) { return path.starts_with(mount.first); });
}

bool MountPaths::walk(std::string_view names, Path& resolved, int links_left) const {
  if (names.starts_with('/')) {
    resolved.truncate(0);
  }
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find('/'));
    names.remove_prefix(std::min(names.size(), name.size() + 1));
    if (name == "..") {
      resolved.remove_last_name();
    }
    if (name.empty() || name == "." || name == "..") {
      continue;
    }
    if (!resolved.append("/") || !resolved.append(name)) {
      return false;
    }
    if (Path target; !contains(resolved.view()) && target.assign_link_target(resolved.c_str())) {
      resolved.remove_last_name();
      if (links_left == 0 || !walk(target.view(), resolved, links_left - 1)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace feedline::scout
