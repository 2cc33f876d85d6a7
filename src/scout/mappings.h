#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace feedline::scout {

/// The scout's memory mappings whose use raises SIGSEGV. It never allocates. Not thread-safe.
///
/// A mapping of a file in a mount is made inaccessible, so that each block that a sample touches is seen. A
/// writable mapping that is shared with the job is made read-only, and a page is copied when it is written.
class Mappings {
 public:
  struct Mapping {
    std::uintptr_t start = 0;
    std::uint64_t length = 0;
    int protection = 0;  ///< What its user has asked for.
    int file = -1;       ///< Our own descriptor of a file in a mount. -1 for shared memory.
    std::uint64_t offset = 0;
    bool is_touched = false;
  };

  /// Takes the descriptor. Returns false, and leaves the mapping as it is, if there are too many.
  bool add(const Mapping& mapping);

  /// Forgets the mappings that begin in this range, which has been unmapped.
  void remove(std::uintptr_t start, std::uint64_t length);

  Mapping* find(std::uintptr_t address);

  /// Makes a part of a file's mapping accessible: with the file's bytes, or else with zeros.
  void open(Mapping& mapping, std::uintptr_t start, std::uint64_t length, bool has_bytes);

  /// Makes the files' mappings inaccessible again.
  void close_touched();

  static void copy_shared_page(const Mapping& mapping, std::uintptr_t address);

 private:
  static void close(const Mapping& mapping);
  std::span<Mapping> all() { return {mappings_.data(), count_}; }

  /// As many as the kernel allows a process by default.
  std::array<Mapping, 65'536> mappings_;
  std::size_t count_ = 0;
  bool has_touched_ = false;
};

}  // namespace feedline::scout
