#pragma once

#include <set>

#include "base/mutex.h"
#include "control/control_messages.h"

namespace feedline {

/// Stores the named sources in a file that only its owner can read. Each source has just the environment
/// variables that it needs, secrets included. A removed or replaced source is "retired": it stays in the file
/// while a mount has its files open. Thread-safe.
class NamedSources {
 public:
  /// Each source takes a few threads in each mount of the tree.
  static constexpr std::size_t kMaxSources = 256;

  /// If the file can't be read, it is left untouched and every change fails.
  explicit NamedSources(std::string path);

  /// Makes the checks of `add`, so that the user hears of a mistake before the source is contacted.
  Result<> check(const AddSource& command);
  Result<> add(const AddSource& command);
  Result<> remove(const std::string& name);

  /// The sources that are not retired, sorted by name.
  Result<std::vector<NamedSource>> current();

  /// Also finds a retired source.
  Result<NamedSource> find_by_id(const std::string& id);

  /// Resolves a feedline:// target to the named sources that it covers, each with the target's path appended.
  /// Any other target resolves to itself.
  Result<std::vector<NamedSource>> resolve(const Target& target);

  /// As `resolve`, for a command that takes one source. It fails with `refusal` for the whole tree.
  Result<Target> resolve_one(const Target& target, const char* refusal);

  bool has_retired();
  void drop_retired_except(const std::set<std::string>& in_use);

 private:
  [[nodiscard]] Result<> check_locked(const AddSource& command) const FL_REQUIRES(mutex_);
  Result<> save(std::vector<NamedSource> sources) FL_REQUIRES(mutex_);

  const std::string path_;
  Mutex mutex_;
  Result<std::vector<NamedSource>> sources_ FL_GUARDED_BY(mutex_);
};

/// Appends a path to the source's address, unless the source is a single object.
NamedSource with_subpath(NamedSource named, const std::string& path);

}  // namespace feedline
