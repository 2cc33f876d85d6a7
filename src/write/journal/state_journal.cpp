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

template <class Work>
std::invoke_result_t<Work> StateJournal::run(Operation& operation, const Work& work) {
  operation.is_running = true;
  auto result = mutex_.unlocked(work);
  operation.end();
  return result;
}

Result<> StateJournal::save_rows_by(const std::function<Result<>(std::string_view rows)>& write) {
  JournalRows taken = std::exchange(rows_, {});
  being_saved_ = taken.text().size();
  Result<> written = run(append_, [&] { return write(taken.text()); });
  saved_ += written ? being_saved_ : 0;
  being_saved_ = 0;
  if (!written) {
    taken.append(rows_);
    rows_ = std::move(taken);
  }
  return written;
}

Result<> StateJournal::start_segment() {
  append_.is_running = true;  // So that no append begins while this waits.
  mutex_.wait(flush_.ended, [&] FL_REQUIRES(kStateLock) { return !flush_.is_running; });
  flush_.is_running = true;
  JournalRows all;
  all.record_all(state_);
  Result<> started = save_rows_by([&](std::string_view) { return journal_.start_segment(all.text()); });
  synced_ = started ? saved_ : synced_;
  flush_.end();
  return started;
}

Result<> StateJournal::reserve() {
  mutex_.wait(append_.ended,
              [&] FL_REQUIRES(kStateLock) { return journal_.is_reserved() || !append_.is_running; });
  return append_.is_running || journal_.is_reserved() ? Result<>()
                                                      : run(append_, [&] { return journal_.reserve(); });
}

Result<> StateJournal::save_until(std::uint64_t wanted) {
  mutex_.wait(append_.ended, [&] FL_REQUIRES(kStateLock) { return saved_ >= wanted || !append_.is_running; });
  // If no new segment can be started, the old one grows on.
  if (saved_ >= wanted || (journal_.is_segment_full() && start_segment())) {
    return {};
  }
  return save_rows_by([&](std::string_view text) { return journal_.append(text); })
      .transform_error(with_context("the journal"));
}

Result<StagedExtent> StateJournal::save_bytes(std::string_view bytes) {
  wait_until_idle();
  if (journal_.is_segment_full()) {
    std::ignore = start_segment();
  }
  return run(append_, [&]() -> Result<StagedExtent> {
    FL_TRY(journal_.reserve(bytes.size()));
    const auto [segment, offset] = journal_.next_data_location();
    const ChecksummedRange range = ChecksummedRange::of(offset, bytes);
    JournalRows checksum;
    checksum.record(*segment, {range});
    FL_TRY(journal_.append(checksum.text(), bytes));
    segment->add_range(range);
    return StagedExtent{.length = bytes.size(), .staged = segment, .position = offset};
  });
}

Result<> StateJournal::sync(const Cancel& cancel) {
  const std::uint64_t wanted = saved_;
  if (!mutex_.wait(flush_.ended, cancel,
                   [&] FL_REQUIRES(kStateLock) { return synced_ >= wanted || !flush_.is_running; })) {
    return cancelled();
  }
  if (synced_ < wanted) {
    const std::uint64_t flushed = saved_;
    FL_TRY(run(flush_, [&] { return journal_.sync(); }));
    synced_ = flushed;
  }
  return {};
}

void StateJournal::wait_until_idle() {
  mutex_.wait(append_.ended, [&] FL_REQUIRES(kStateLock) { return !append_.is_running; });
}

Result<> StateJournal::save_without_unlocking() {
  FL_TRY(journal_.append(rows_.text()).transform_error(with_context("the journal")));
  saved_ += std::exchange(rows_, {}).text().size();
  return {};
}

void StateJournal::collect_garbage() {
  const std::scoped_lock collecting(collecting_);
  const StateLock lock(mutex_);
  StagingArea::Garbage garbage = staging_.take_garbage();
  if (save() && sync()) {
    mutex_.unlocked([&] { staging_.remove(garbage); });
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
