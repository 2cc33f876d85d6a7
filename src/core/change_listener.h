#pragma once

#include <string>

namespace feedline {

/// Is told of each object that this machine writes or deletes in a source. A cluster implements it, to
/// invalidate the other members' listings. Thread-safe.
class ChangeListener {
 public:
  virtual ~ChangeListener() = default;

  /// It is called with locks held, so it must not block.
  virtual void on_change(const std::string& origin, const std::string& key) = 0;
};

}  // namespace feedline
