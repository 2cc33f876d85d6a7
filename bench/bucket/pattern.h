#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "objects.h"

namespace feedline::bucket {

/// Random bytes that objects repeat from some start on. Such an object takes no disk and no memory, whatever
/// its size, so the bucket can serve and receive a model or a checkpoint. Thread-safe.
class Pattern {
 public:
  explicit Pattern(std::string_view bytes);

  [[nodiscard]] StoredObject repeat(std::uint64_t start, std::uint64_t size) const;

  /// The object with the content `bytes`, if they repeat the pattern from the start of one of its pages.
  [[nodiscard]] std::optional<StoredObject> match(std::string_view bytes) const;

 private:
  const std::string bytes_;
  const std::shared_ptr<const Fd> file_;
  std::unordered_map<std::string_view, std::uint64_t> starts_;  // Of pages, by their first bytes.
};

}  // namespace feedline::bucket
