#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/result.h"

namespace feedline {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t unit) {
  return (value / unit) + (value % unit == 0 ? 0 : 1);
}

/// Reads "512MiB", "1.5 GB" or "20g". `GB` is 10^9, `GiB` and `g` are 2^30, and a bare number is bytes.
Result<std::uint64_t> parse_size(std::string_view text);

/// Reads a size with an optional "/s", or bits as in 10Gbit/s, 10Gbps or 10Gb/s. Returns bytes a second.
Result<std::uint64_t> parse_rate(std::string_view text);

/// Reads "90s", "1h30m", "2 days" or "never", which is kForever. A bare number is seconds.
Result<Duration> parse_duration(std::string_view text);

std::string format_size(std::uint64_t bytes);
std::string format_duration(Duration duration);

/// "1 file" or "2 files".
std::string count_of(std::uint64_t count, std::string_view noun);

}  // namespace feedline
