#pragma once

#include "sources/source.h"

namespace feedline {

/// A source whose objects are the files of a commit, which it finds by the name of a branch. Until the first
/// `check_out`, each request is served from the branch's current commit.
class BranchSource : public Source {
 public:
  /// A `stat` of this key gives the branch's present commit as the version. Git allows no file of this name.
  static constexpr const char* kHeadKey = ".git";

  /// A listing of this prefix has the branches and tags, by their escaped names, with their commits as
  /// versions.
  static constexpr const char* kRefsPrefix = ".git/";

  /// False if the address names a commit.
  [[nodiscard]] virtual bool can_move() const = 0;

  /// Later requests are served from this commit. They fail as `stale` if it is deleted.
  virtual void check_out(std::string commit) = 0;
};

}  // namespace feedline
