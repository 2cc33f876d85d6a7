#pragma once

#include <map>

#include "sources/source.h"

namespace feedline::hub {

/// The files of one commit, collected from the pages of its recursive listing. It needs a lock until it is
/// complete, and then never changes.
class CommitTree {
 public:
  /// That many take about 20 MiB. A larger commit is listed folder by folder.
  static constexpr std::size_t kMaxFiles = 100'000;

  enum class State : std::uint8_t { incomplete, complete, abandoned };

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] std::size_t size() const { return files_.size(); }

  /// The token of the page that `add` needs next.
  [[nodiscard]] const std::string& next_token() const { return next_token_; }

  /// Takes a page that has folders too. They show whether the server has really listed recursively.
  void add(ListPage page);
  void abandon();

  /// Lists the keys after `after`. The result's token is the last key or folder, if more follow.
  [[nodiscard]] ListPage list(const ListRequest& request, const std::string& after, WallTime modified) const;

 private:
  struct File {
    std::string version;
    std::uint64_t size = 0;
  };

  [[nodiscard]] bool has_files_in(const std::string& folder) const;

  State state_ = State::incomplete;
  std::string next_token_;
  std::map<std::string, File> files_;
  std::vector<std::string> folders_;
};

}  // namespace feedline::hub
