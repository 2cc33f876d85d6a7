#pragma once

#include "base/units.h"
#include "os/fd.h"
#include "support/scratch.h"

namespace feedline {

/// How many bytes this process has read from files so far, from the page cache or not.
inline std::uint64_t bytes_read_by_process() {
  const std::string text = must(read_file("/proc/self/io", kKiB));
  return std::stoull(text.substr(text.find("rchar:") + std::string_view("rchar:").size()));
}

}  // namespace feedline
