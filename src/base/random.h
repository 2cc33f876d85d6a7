#pragma once

#include <sys/random.h>

#include <cstdint>
#include <tuple>

namespace feedline {

/// A random ID that is unique across restarts and machines. Never 0.
inline std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    std::ignore = ::getrandom(&id, sizeof id, 0);
  }
  return id;
}

}  // namespace feedline
