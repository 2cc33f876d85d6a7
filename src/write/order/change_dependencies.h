// Which changes depend on one that the source has refused.
//
// Changes are sent in order, so that a marker never shows before its data. But a refused change may stay
// refused for good, and then only the following wait for it. First, later changes of the same path or file,
// and the removal of a folder above it.
//
// If the refused change stores a file: each later deletion, which may be of that file's predecessor, each
// later link, and each file that may be its marker. A marker can have any name, so that is any small file in
// the same folder or above it.
//
// If the refused change deletes what looks like a marker: each put that overwrites a file which the marker
// stood for.
//
// If the refused change makes a hard link: each later change of the file that it copies.
//
// Whatever depends on a change that waits, waits too.

#pragma once

#include "write/state/workspace_state.h"

namespace feedline::writing {

/// Not thread-safe. Changes must be passed in the order of their serials.
class ChangeDependencies {
 public:
  /// Adds a change that is refused, or blocked by one that is.
  void add(const Change& change);

  /// The serial of the refused change for which this one has to wait, or 0. `overwrites` says that the source
  /// has something under the change's path.
  [[nodiscard]] std::uint64_t blocker_of(const Change& change, bool overwrites) const;

 private:
  struct Blocker {
    std::uint64_t serial = 0;  // Of the refused change.
    std::uint64_t batch = 0;   // Of the earliest change that was added here.
  };
  using Blockers = std::map<std::string, Blocker, std::less<>>;

  Blockers by_path_;
  Blockers replaced_paths_;   // Paths whose object has to be replaced before they can be folders.
  Blockers changes_beneath_;  // By prefix, as are the next two.
  Blockers files_beneath_;
  Blockers deleted_markers_;
  std::map<const OverlayFile*, std::uint64_t> by_file_;
};

}  // namespace feedline::writing
