#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace feedline::scout {

/// One use of a file in a mount. python/feedline/_prefetch/tracer.py reads this layout.
struct Access {
  enum class Kind : std::uint32_t { path, read, fault };

  Kind kind = Kind::path;        ///< `path` is an open or a stat, and has no range.
  std::uint32_t is_refused = 0;  ///< 1 if it was not ready, and 2 if it was, but the sample is to stop there.

  /// The depth of the native stack, which tells the calls of a library apart: a read of an index has another
  /// than a read of data. `occurrence` counts the sample's earlier accesses at this depth.
  std::int32_t site = 0;
  std::uint32_t occurrence = 0;

  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::uint64_t file_size = 0;
  std::uint64_t path_bytes = 0;
};

/// Records what one sample reads, and decides which of its accesses go through. An access goes through if it
/// is ready, which means that it would not wait for the source. Only `report` allocates. Not thread-safe.
class Trace {
 public:
  /// Ranges are ready in aligned blocks.
  static constexpr std::uint64_t kBlockBytes = 4096;

  /// Marks the path as ready, and also a range. A length of UINT64_MAX stands for the whole file. The marks
  /// are kept in a table of fixed size, so old ones get lost.
  void mark_ready(std::string_view path, std::uint64_t offset, std::uint64_t length);
  [[nodiscard]] bool is_wholly_ready(std::string_view path) const;

  /// Says whether samples are to stop at this access even if it is ready, since it is their last.
  void set_stop(std::int32_t site, std::uint32_t occurrence, bool stops);

  void begin(bool uses_stops);
  void end() { is_running_ = false; }
  [[nodiscard]] bool is_running() const { return is_running_; }

  /// How many accesses of this sample have been refused.
  [[nodiscard]] unsigned refusals() const { return refusals_; }

  /// Returns whether the access goes through. After one refusal, none does.
  bool admit(Access access, std::string_view path);

  /// The refused accesses, or all if none was. Each is followed by its path.
  [[nodiscard]] std::string report() const;

 private:
  struct Recorded {
    Access access;
    std::string_view path;
  };
  struct Stop {
    std::int32_t site = 0;
    std::uint32_t occurrence = UINT32_MAX;

    bool operator==(const Stop&) const = default;
  };

  [[nodiscard]] bool is_marked(std::uint64_t path_hash, std::uint64_t block) const;
  void mark(std::uint64_t path_hash, std::uint64_t block);
  [[nodiscard]] bool is_ready(const Access& access, std::string_view path) const;
  Recorded* find_continued(const Access& access, std::string_view path);
  void record(const Access& access, std::string_view path);

  std::array<std::uint32_t, 1U << 20U> marks_;
  std::array<Stop, 16> stops_;
  std::array<Recorded, 2048> accesses_;
  std::array<char, 1U << 20U> paths_;
  std::size_t access_count_ = 0;
  std::size_t path_bytes_ = 0;
  unsigned refusals_ = 0;
  bool is_running_ = false;
  bool uses_stops_ = false;
};

}  // namespace feedline::scout
