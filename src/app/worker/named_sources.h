#pragma once

#include <set>

#include "base/mutex.h"
#include "control/control_messages.h"

namespace feedline {

/// The named sources, in a file that only its owner can read. Each has the variables that it needs, with
/// their secrets, and no others. Thread-safe.
class NamedSources {
 public:
  /// Each takes a few threads in each mount of the tree.
  static constexpr std::size_t kMaxSources = 256;

  /// If the file can't be read, there are none, and it is left as it is: every change fails.
  explicit NamedSources(std::string path);

  /// Refuses what `add` would, so that the user needn't wait for the source first.
  Result<> check(const AddSource& command);
  Result<> add(const AddSource& command);
  Result<> remove(const std::string& name);

  /// Those that have their names, in the order of these.
  Result<std::vector<NamedSource>> current();

  /// Also one that is retired.
  Result<NamedSource> find_by_id(const std::string& id);

  /// The sources that a target in the tree stands for, each with the target's path. Any other stands for
  /// itself.
  Result<std::vector<NamedSource>> resolve(const Target& target);

  bool has_retired();
  void drop_retired_except(const std::set<std::string>& in_use);

 private:
  // These need mutex_.
  [[nodiscard]] Result<> check_locked(const AddSource& command) const;
  Result<> save(std::vector<NamedSource> sources);

  const std::string path_;
  Mutex mutex_;
  Result<std::vector<NamedSource>> sources_;  // Guarded by mutex_.
};

/// A source, narrowed to a path in it.
NamedSource with_subpath(NamedSource named, const std::string& path);

}  // namespace feedline
