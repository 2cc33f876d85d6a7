// The shared memory of an inode table, with transactions. Each store first puts the old value in an undo log,
// so the next worker can roll back a change that a crash interrupted, and needn't look at anything else.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/packing.h"
#include "base/units.h"
#include "os/fd.h"

namespace feedline {

/// One thread at a time may change the memory, and any may call `load` meanwhile, which is atomic for each
/// word.
class InodeMemory {
 public:
  using Word = std::uint32_t;
  using Address = std::uint64_t;

  static constexpr std::size_t kWordBytes = sizeof(Word);

  template <class T>
  using WordsOf = std::array<Word, sizeof(T) / kWordBytes>;

  /// Records are measured and placed in units of this size.
  static constexpr std::uint64_t kUnitBytes = 16;

  /// Where each part begins. Only the pages that are in use take memory.
  struct Layout {
    Address allocator;
    Address roots;
    Address undo_log;
    Address blocks;
    Address buckets;
    Address records;
    Address end;
  };

  /// Rolls back the transaction that the last user left unfinished.
  static Result<std::unique_ptr<InodeMemory>> map(const Fd& file);
  InodeMemory(InodeMemory&&) = delete;
  ~InodeMemory();

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] WallTime created() const;

  /// Whether the memory is new, or has a table of format 1. All parts of `layout` are then zero.
  [[nodiscard]] bool needs_conversion() const;

  /// The end of the records of format 1, in units. They lie before all parts of `layout`.
  [[nodiscard]] std::uint32_t end_of_old_records() const;

  /// Switches to the present format in one step, and frees the records of format 1.
  void finish_conversion();

  void load_words(Address address, std::span<Word> words) const;
  void store_words(Address address, std::span<const Word> words);

  template <class T>
  [[nodiscard]] T load(Address address) const {
    WordsOf<T> words{};
#pragma GCC unroll 16
    for (std::size_t index = 0; index < sizeof(T) / kWordBytes; ++index) {
      words[index] = load_word(address + (index * kWordBytes));
    }
    return std::bit_cast<T>(words);
  }

  template <Packable T>
  void store(Address address, const T& value) {
    const auto words = std::bit_cast<WordsOf<T>>(value);
#pragma GCC unroll 16
    for (std::size_t index = 0; index < sizeof(T) / kWordBytes; ++index) {
      store_word(address + (index * kWordBytes), words[index]);
    }
  }

  /// Starts to load a cache line that is needed soon.
  void prefetch(Address address) const { __builtin_prefetch(bytes_ + address); }

  /// Gives the whole pages in a range back to the system at the next `commit`. They then read as zero.
  void release(Address address, std::uint64_t bytes) { releases_.emplace_back(address, bytes); }

  /// Makes the stores since the last commit final.
  void commit();

 private:
  struct Header;
  struct UndoLog;

  explicit InodeMemory(char* bytes) : bytes_(bytes) {}

  [[nodiscard]] Header& header() const;
  [[nodiscard]] UndoLog& undo_log() const;
  [[nodiscard]] Word& word_at(Address address) const { return *reinterpret_cast<Word*>(bytes_ + address); }

  [[nodiscard]] Word load_word(Address address) const {
    return std::atomic_ref(word_at(address)).load(std::memory_order_acquire);
  }

  void store_word(Address address, Word word) {
    if (word_at(address) != word) {
      overwrite_word(address, word);
    }
  }

  void overwrite_word(Address address, Word word);
  void roll_back();
  void release_now(Address address, std::uint64_t bytes);

  char* const bytes_;
  Layout layout_{};
  std::vector<std::pair<Address, std::uint64_t>> releases_;
};

}  // namespace feedline
