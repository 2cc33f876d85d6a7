#include "os/kernel_readahead.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "os/fd.h"

namespace feedline {
namespace {

constexpr const char* kBackingDevices = "/sys/class/bdi";

/// Four requests' worth, so that a fault in a mapped file is served by several threads, and a disk has
/// several reads in flight. The default is 128.
constexpr std::string_view kKernelReadaheadKiB = "4096";

}  // namespace

std::set<std::string> backing_devices_of_type(const std::string& type) {
  std::set<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(kBackingDevices, unreadable)) {
    if (const std::string name = entry.path().filename(); name.starts_with(type + '-')) {
      names.insert(name);
    }
  }
  return names;
}

void raise_device_readahead(const std::string& device) {
  std::ignore = open_file(format_text("{}/{}/read_ahead_kb", kBackingDevices, device), O_WRONLY)
                    .and_then([](const Fd& file) { return write_at(file, kKernelReadaheadKiB, 0); });
}

void raise_mount_readahead(const std::string& folder) {
  if (struct stat status{}; ::stat(folder.c_str(), &status) == 0) {
    raise_device_readahead(format_text("{}:{}", major(status.st_dev), minor(status.st_dev)));
  }
}

}  // namespace feedline
