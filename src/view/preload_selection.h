#pragma once

#include <optional>

#include "core/preload_types.h"
#include "view/view.h"

namespace feedline {

using ObjectVisitor = std::function<Result<>(const Object& object)>;

/// All of the view unless there are `paths`. The files that earlier jobs have read as they started are then
/// the selection's `recorded`, and with `only_recorded` they are all of it.
PreloadSelection select_for_preload(View& view, const std::optional<std::vector<std::string>>& paths,
                                    bool only_recorded, const Cancel& cancel);

/// Visits each selected object once, the recorded ones first.
Result<> for_each_selected(View& view, const PreloadSelection& selection, const ObjectVisitor& visit,
                           const Cancel& cancel);

/// A preload's progress, while it is being made. Thread-safe.
class ProgressCounter {
 public:
  /// Lists the selection and counts its objects, which `visit` gets too.
  Result<> scan(View& view, const PreloadSelection& selection, const ObjectVisitor& visit,
                const Cancel& cancel);

  void add_done(std::uint64_t bytes) { done_bytes_ += bytes; }
  void subtract_done(std::uint64_t bytes) { done_bytes_ -= bytes; }
  [[nodiscard]] PreloadProgress progress() const;

 private:
  std::atomic<std::uint64_t> files_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<std::uint64_t> disk_bytes_ = 0;
  std::atomic<std::uint64_t> done_bytes_ = 0;
  std::atomic<bool> scanned_ = false;
};

}  // namespace feedline
