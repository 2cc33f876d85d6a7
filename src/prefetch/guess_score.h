#pragma once

#include <atomic>
#include <cstdint>

namespace feedline {

/// Limits a guess that all of a tree or a file will be read, by how much is read. It counts files or chunks.
/// Thread-safe.
///
/// A guess runs ahead by a multiple of the reads, and by more for each read that it has served.
class GuessScore {
 public:
  void record_read(bool missed) { credit_ += kCreditOfRead + (missed || fetched_ == 0 ? 0 : kCreditOfHit); }

  /// A shuffled epoch hits only as often as the data has been fetched, so its hits prove nothing. And until
  /// it stops, a job that reads a random part looks the same. So a miss has to earn enough for a cold epoch.
  void record_shuffled_read(bool missed) { credit_ += missed ? kCreditOfShuffledMiss : kCreditOfShuffledHit; }

  void record_fetch(std::uint64_t count) { fetched_ += count; }

  /// Whether the guess has to wait for more reads.
  [[nodiscard]] bool is_ahead() const { return fetched_ >= credit_; }

 private:
  static constexpr std::uint64_t kCreditOfRead = 6;
  static constexpr std::uint64_t kCreditOfHit = 8;

  /// Four workers that wait 20 ms for each file then allow 6,400 files a second.
  static constexpr std::uint64_t kCreditOfShuffledMiss = 32;
  static constexpr std::uint64_t kCreditOfShuffledHit = 2;

  std::atomic<std::uint64_t> credit_ = 0;
  std::atomic<std::uint64_t> fetched_ = 0;
};

}  // namespace feedline
