// Each parser gets a valid input, which it must accept, and then seeded mutations of it. It must not crash,
// which the sanitizers watch, and what it accepts must hold together. FEEDLINE_FUZZ_ROUNDS and
// FEEDLINE_TEST_SEED make for longer and other runs.
#pragma once

#include "base/units.h"
#include "os/process.h"
#include "support/scratch.h"

namespace feedline {

inline std::string mutated(std::string input, std::mt19937_64& random) {
  constexpr std::string_view kLikely = "0123456789/.-<>&%\"=\n\xFF\x7F";
  for (std::uint64_t count = 1 + (random() % 4); count > 0 && !input.empty(); --count) {
    const std::size_t at = random() % input.size();
    const std::size_t length = 1 + (random() % 8);
    switch (random() % 5) {
      case 0:
        input.erase(at, length);
        break;
      case 1:
        input.insert(at, input.substr(random() % input.size(), length));
        break;
      case 2:
        input.replace(at, length, length, kLikely[random() % kLikely.size()]);
        break;
      default:
        input[at] = static_cast<char>(random());
    }
  }
  return input;
}

/// Checks what the parser makes of an input, and returns whether the parser accepted it.
using FuzzTarget = std::function<bool(const std::string& input)>;

/// A target that is `cost` times slower than most gets that many times fewer rounds.
inline void fuzz(const std::string& valid, const FuzzTarget& target, std::uint64_t cost = 1) {
  const Environment environment = current_environment();
  const auto seed = parse_number<std::uint64_t>(variable(environment, {"FEEDLINE_TEST_SEED"})).value_or(1);
  const auto rounds =
      parse_number<std::uint64_t>(variable(environment, {"FEEDLINE_FUZZ_ROUNDS"})).value_or(2000);
  std::mt19937_64 random(seed);
  EXPECT_TRUE(target(valid)) << "the valid input is rejected: " << printable(valid.substr(0, kKiB));
  for (std::uint64_t round = 0; round < rounds / cost && !testing::Test::HasFailure(); ++round) {
    SCOPED_TRACE(format_text("FEEDLINE_TEST_SEED={}, round {}", seed, round));
    target(mutated(valid, random));
  }
}

}  // namespace feedline
