// Gives levels to the files of a run, which is a series of files that are closed with no pause between them.
//
// A marker can have any name, and so can a sample. What gives a marker away is its place: it ends the run or
// its folder, or it breaks the regularity of the files around it. So a file is classified only once some more
// have followed it, and the last files of a run never are. Data gets level 0. Whatever may be a marker gets a
// level above all that it may stand for.

#pragma once

#include <deque>
#include <map>

#include "write/state/change.h"

namespace feedline::writing {

/// Not thread-safe.
class FileRun {
 public:
  /// A shorter run stays in strict order. A model or a checkpoint has fewer files with unlike names.
  static constexpr std::size_t kMinLength = 32;

  /// A file is classified once this many have followed it.
  static constexpr std::size_t kTailLength = 8;

  /// Each level delays a file by about one round trip, so this bounds the delay.
  static constexpr std::uint8_t kMaxLevel = 15;

  struct Classified {
    std::uint64_t serial = 0;
    std::uint8_t level = 0;
  };

  /// Returns the earlier files that can be classified by now. `overwrites` says that the source has the path.
  std::vector<Classified> add(const Change& put, bool overwrites);

  /// The put was cancelled.
  void withdraw(std::uint64_t serial);

  [[nodiscard]] std::uint64_t first_serial() const { return first_serial_; }

 private:
  struct File {
    std::uint64_t serial = 0;
    std::string path;
    std::uint64_t pattern = 0;
    std::uint64_t form = 0;  // A hash of the extension, and of how the file was made.
    bool is_link = false;
    std::uint8_t level = 0;
  };

  [[nodiscard]] std::uint8_t level_of(std::size_t index) const;
  [[nodiscard]] bool may_be_marker(std::size_t index) const;
  [[nodiscard]] bool is_odd_one_out(std::size_t index, std::uint64_t File::* feature) const;

  std::deque<File> files_;      // The last few that are classified, and then all that are not.
  std::size_t classified_ = 0;  // How many of those are classified.
  std::size_t length_ = 0;
  std::uint64_t first_serial_ = 0;
  std::map<std::string, std::uint8_t, std::less<>> highest_levels_;  // Beneath each prefix, if above 0.
};

}  // namespace feedline::writing
