// The date formats of HTTP and of object stores, in UTC and in whole seconds.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace feedline {

enum class DateForm : std::uint8_t {
  http,     ///< Sun, 06 Nov 1994 08:49:37 GMT
  iso,      ///< 1994-11-06T08:49:37.000Z
  compact,  ///< 19941106T084937Z
};

std::string format_date(WallTime time, DateForm form);

/// What follows the seconds is ignored. The result lies within two centuries after 1970.
std::optional<WallTime> parse_date(std::string_view text, DateForm form);

}  // namespace feedline
