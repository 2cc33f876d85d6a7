#include "write/journal/state_journal.h"

#include "base/log.h"

namespace feedline::writing {
namespace {

/// A segment's space is freed only when all of its bytes are uploaded, so a small cache has small segments.
constexpr std::uint64_t kSegmentsPerCache = 32;
constexpr std::uint64_t kMinSegmentBytes = 256 * kKiB;
constexpr std::uint64_t kMaxSegmentBytes = 32 * kMiB;

/// Older notices remain only in the log.
constexpr std::size_t kMaxNotices = 100;

}  // namespace

StateJournal::StateJournal(StateMutex& mutex, WorkspaceState& state, StagingArea& staging,
                           std::uint64_t cache_bytes)
    : mutex_(mutex),
      state_(state),
      staging_(staging),
      journal_(staging, std::clamp(cache_bytes / kSegmentsPerCache, kMinSegmentBytes, kMaxSegmentBytes)) {}

Result<> StateJournal::replay() {
  const auto apply = [&](std::string_view text, std::uint32_t format)
                         FL_REQUIRES(kStateLock) { return apply_rows(text, state_, staging_, format); };
  if (FL_TRY(journal_.replay(apply)) == Journal::ReplayResult::damaged) {
    add_notice(
        format_text("the journal of unsent writes is damaged, so the latest of them are lost. What is left "
                    "of it lies in {}",
                    FL_TRY(staging_.save_damaged_copy())));
  }
  staging_.end_recovery();
  return {};
}

Result<> StateJournal::start_segment() {
  JournalRows all;
  all.record_all(state_);
  FL_TRY(journal_.start_segment(all.text()));
  rows_ = {};
  return {};
}

Result<> StateJournal::save() {
  if (journal_.is_segment_full()) {
    std::ignore = start_segment();  // After a failure, the old segment grows on.
  }
  if (!rows_.text().empty()) {
    FL_TRY(journal_.append(rows_.text()).transform_error(with_context("the journal")));
    rows_ = {};
  }
  return {};
}

Result<StagedExtent> StateJournal::save_write(const OverlayFile& file, std::uint64_t offset,
                                              std::string_view bytes) {
  FL_TRY(journal_.is_segment_full() ? save() : Result<>());
  FL_TRY(journal_.reserve(bytes.size()));
  const auto [segment, position] = journal_.next_data_location();
  const ChecksummedRange range = ChecksummedRange::of(position, bytes);
  StagedExtent extent{.length = bytes.size(), .staged = segment, .position = position};
  const std::size_t before = rows_.text().size();
  rows_.record(file, file.content.layers.back(), offset, extent);
  rows_.record(*segment, {range});
  const Result<> appended = journal_.append(rows_.text(), bytes);
  rows_.truncate(appended ? 0 : before);
  FL_TRY(appended);
  segment->add_range(range);
  return extent;
}

Result<> StateJournal::sync() {
  return mutex_.unlocked([&] { return journal_.sync(); });
}

void StateJournal::collect_garbage() {
  mutex_.lock();
  StagingArea::Garbage garbage = staging_.take_garbage();
  const Result<> saved = save();
  mutex_.unlock();
  if (saved && journal_.sync()) {
    staging_.remove(garbage);
  } else {
    staging_.add_garbage(std::move(garbage));
  }
}

void StateJournal::add_notice(std::string notice) {
  log::warning("{}", notice);
  if (state_.notices.size() >= kMaxNotices) {
    state_.notices.erase(state_.notices.begin());
  }
  state_.notices.push_back(std::move(notice));
  rows_.record_notices(state_);
}

void StateJournal::clear_notices() {
  state_.notices.clear();
  rows_.record_notices(state_);
}

}  // namespace feedline::writing
