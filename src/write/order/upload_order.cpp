#include "write/order/upload_order.h"

#include <ranges>

namespace feedline::writing {
namespace {

/// A longer time between two files ends a run.
constexpr Duration kMaxGapInRun = 500ms;

}  // namespace

std::vector<FileRun::Classified> UploadOrder::extend_run(const Change& barrier, bool overwrites,
                                                         Instant now) {
  const bool is_file = barrier.is_put() && barrier.file->kind != EntryKind::folder && !barrier.original &&
                       !barrier.is_part_of_move;
  if (now - std::exchange(last_added_, now) > kMaxGapInRun || !is_file) {
    run_ = {};
  }
  return is_file ? run_.add(barrier, overwrites) : std::vector<FileRun::Classified>();
}

void UploadOrder::insert(const Change& barrier) {
  barriers_.insert({barrier.batch, barrier.serial});
  if (barrier.run != 0) {
    by_level_.at(barrier.level).insert(barrier.serial);
  }
}

bool UploadOrder::erase(const Change& barrier) {
  by_level_.at(barrier.level).erase(barrier.serial);
  return barriers_.erase({barrier.batch, barrier.serial}) > 0;
}

bool UploadOrder::is_turn_of(const Change& change) const {
  if (change.ordering == Ordering::unordered || barriers_.empty()) {
    return true;
  }
  const auto [first_batch, first_serial] = *barriers_.begin();
  if (change.run != 0) {
    const auto has_earlier = [&](const std::set<std::uint64_t>& serials) {
      return !serials.empty() && *serials.begin() < change.serial;
    };
    const bool follows_earlier_runs =
        first_serial >= change.run || (first_batch >= change.batch && change.level == 0);
    return follows_earlier_runs &&
           std::ranges::none_of(by_level_ | std::views::take(change.level), has_earlier);
  }
  // The last file of all may be a marker that is named like its data.
  const bool is_last_file = change.is_put() && barriers_.rbegin()->second == change.serial;
  return is_last_file ? first_serial == change.serial : first_batch >= change.batch;
}

}  // namespace feedline::writing
