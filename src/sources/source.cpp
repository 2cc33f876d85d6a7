#include "sources/source.h"

#include <unistd.h>

namespace feedline {

Owner Owner::of(std::uint32_t user, std::uint32_t group) {
  static const Owner own{.user = ::geteuid(), .group = ::getegid()};
  return {.user = user == own.user ? kUnset : user, .group = group == own.group ? kUnset : group};
}

}  // namespace feedline
