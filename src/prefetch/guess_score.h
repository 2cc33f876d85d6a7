#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace feedline {

/// Limits a guess that all of a tree or a file will be read, by how much is read. It counts files or chunks.
/// Thread-safe.
///
/// A job that reads a random sixteenth of the data looks like one that reads all of it, until it stops. So a
/// guess can't wait for proof. It runs ahead by a multiple of the reads, and by more for each read that it
/// has served. The job of a sixteenth then fetches about half of the data, and a whole epoch has all of it
/// after a tenth.
class GuessScore {
 public:
  void record_read(bool missed) { credit_ += kCreditOfRead + (missed || fetched_ == 0 ? 0 : kCreditOfHit); }
  void record_fetch(std::uint64_t count) { fetched_ += count; }

  /// Whether the guess has to wait for more reads. It may always fetch `allowance`.
  [[nodiscard]] bool is_ahead(std::uint64_t allowance = 0) const {
    return fetched_ >= std::max(credit_.load(), allowance);
  }

 private:
  static constexpr std::uint64_t kCreditOfRead = 6;
  static constexpr std::uint64_t kCreditOfHit = 8;

  std::atomic<std::uint64_t> credit_ = 0;
  std::atomic<std::uint64_t> fetched_ = 0;
};

}  // namespace feedline
