#include "base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace feedline {
namespace {

struct Quantity {
  double number = 0;
  std::string_view unit;
};

/// Takes a number and the word after it off the front of `text`.
std::optional<Quantity> take_quantity(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  text = trim(text.substr(digits.size()));
  const std::string_view unit = text.substr(0, text.find_first_of("0123456789. "));
  text = trim(text.substr(unit.size()));
  return parse_number<double>(digits).transform([&](double number) { return Quantity{number, unit}; });
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") {
    return 1;
  }
  const std::size_t power = std::string_view("kmgtp").find(unit.front());
  const std::string_view rest = unit.substr(1);
  const bool binary = rest.empty() || rest == "i" || rest == "ib";
  if (power == std::string_view::npos || (!binary && rest != "b")) {
    return std::nullopt;
  }
  return std::pow(binary ? 1024 : 1000, power + 1);
}

std::optional<double> seconds_in(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{{
      {"ms msec millisecond milliseconds", 0.001},
      {"s sec secs second seconds", 1},
      {"m min mins minute minutes", 60},
      {"h hr hrs hour hours", 3600},
      {"d day days", 86400},
      {"w week weeks", 604800},
  }};
  for (const auto& [spellings, seconds] : kUnits) {
    if (std::ranges::contains(split(spellings, ' '), unit)) {
      return seconds;
    }
  }
  return std::nullopt;
}

std::optional<double> total_seconds(std::string_view text) {
  double total = 0;
  do {
    const auto part = take_quantity(text);
    const auto unit = part ? seconds_in(part->unit) : std::nullopt;
    if (!part || !unit) {
      return std::nullopt;
    }
    total += part->number * *unit;
  } while (!text.empty());
  return total;
}

}  // namespace

Result<std::uint64_t> parse_size(std::string_view text) {
  constexpr double kLargest = 1e18;
  const std::string lowered = lower_case(trim(text));
  std::string_view rest = lowered;
  const auto quantity = take_quantity(rest);
  const auto unit = quantity ? bytes_in(quantity->unit) : std::nullopt;
  if (!quantity || !unit || !rest.empty() || quantity->number * *unit > kLargest) {
    return fail(ErrorKind::usage, "{} is not a size. Write one like 512MiB, 20g or 1.5TB", printable(text));
  }
  return static_cast<std::uint64_t>(std::llround(quantity->number * *unit));
}

Result<std::uint64_t> parse_rate(std::string_view text) {
  constexpr std::uint64_t kBitsPerByte = 8;
  std::string_view rest = trim(text);
  const auto strip = [&](std::string_view suffix) {
    const bool has_suffix = lower_case(rest).ends_with(suffix);
    rest = trim(rest.substr(0, rest.size() - (has_suffix ? suffix.size() : 0)));
    return has_suffix;
  };
  const bool is_ps = strip("ps");
  const bool is_per_second = is_ps || strip("/sec") || strip("/s");
  // A link's speed is written as 10Gbps or 10Gb/s, and a disk's as 10GB/s or 10GBps.
  const std::string_view unit = rest.substr(rest.find_last_of("0123456789. ") + 1);
  const bool is_b_for_bits =
      is_ps ? unit.ends_with('b')
            : is_per_second && unit.size() == 2 && unit[1] == 'b' && std::isupper(unit[0]) != 0;
  const bool is_bits = is_b_for_bits || strip("bits") || strip("bit");
  const Result<std::uint64_t> size = parse_size(std::string(rest) + (is_bits && !is_b_for_bits ? "b" : ""));
  if (!size) {
    return fail(ErrorKind::usage, "{} is not a rate. Write one like 500MB/s or 10Gbit/s", printable(text));
  }
  return is_bits ? *size / kBitsPerByte : *size;
}

Result<Duration> parse_duration(std::string_view text) {
  const std::string lowered = lower_case(trim(text));
  if (lowered == "never") {
    return kForever;
  }
  const auto seconds =
      total_seconds(lowered.find_first_not_of("0123456789.") == std::string::npos ? lowered + "s" : lowered);
  if (!seconds) {
    return fail(ErrorKind::usage, "{} is not a time. Write one like 30s, 10m, 1h30m or 7d", printable(text));
  }
  return std::chrono::round<Duration>(
      std::chrono::duration<double>(std::min(*seconds, to_seconds(kForever))));
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < kKiB) {
    return format_text("{} B", bytes);
  }
  constexpr std::string_view kPrefixes = "KMGTPE";
  auto value = static_cast<double>(bytes) / kKiB;
  std::size_t prefix = 0;
  for (; value >= kKiB; ++prefix) {
    value /= kKiB;
  }
  return format_text("{:.1f} {}iB", value, kPrefixes[prefix]);
}

std::string format_duration(Duration duration) {
  if (duration >= kForever) {
    return "never";
  }
  if (duration < 2min) {
    return format_text("{:.3g}s", to_seconds(duration));
  }
  return duration < 2h ? format_text("{}m", duration / 1min) : format_text("{}h", duration / 1h);
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return format_text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace feedline
