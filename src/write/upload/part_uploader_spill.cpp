// The part of PartUploader that moves staged bytes to hidden objects of the source. A staging file has its
// bytes at their offsets in the file, and each spilled object holds what lies within one part of
// kStreamedLayout. So the source can copy a part that was written whole.

#include <ranges>

#include "base/log.h"
#include "base/random.h"
#include "write/upload/part_uploader.h"
#include "write/upload/spill_folder.h"
#include "write/upload/staging_space.h"

namespace feedline::writing {
namespace {

/// One round looks at this many parts of each open file, and spills up to this share of the cache.
constexpr std::size_t kMaxCandidatesPerFile = 256;
constexpr std::uint64_t kSpilledShare = 4;

/// After a failure, writers that find no room get their error before another spill is tried.
constexpr Duration kSpillRetryDelay = 1s;

struct SpillCandidate {
  std::shared_ptr<StagingFile> staged;
  unsigned part = 0;
  std::uint64_t local_bytes = 0;
};

std::vector<StagedRun> runs_in_part(const StagingFile& staged, unsigned part) {
  return staged.locate(kStreamedLayout.offset_of(part), kStreamedLayout.offset_of(part + 1));
}

std::vector<SpillCandidate> candidates_in(const std::shared_ptr<StagingFile>& staged) {
  std::vector<SpillCandidate> candidates;
  for (auto next = staged->next_local(0); next && candidates.size() < kMaxCandidatesPerFile;) {
    SpillCandidate& candidate = candidates.emplace_back(staged, kStreamedLayout.part_at(*next));
    for (const StagedRun& run : runs_in_part(*staged, candidate.part)) {
      candidate.local_bytes += run.is_local ? run.length : 0;
    }
    next = staged->next_local(kStreamedLayout.offset_of(candidate.part + 1));
  }
  return candidates;
}

/// A part's bytes from the first that was written to the last, with zeros in the gaps. Empty if none is
/// local.
ContentSnapshot written_bytes_of(const std::shared_ptr<StagingFile>& staged, unsigned part) {
  const std::vector<StagedRun> runs = runs_in_part(*staged, part);
  if (std::ranges::none_of(runs, &StagedRun::is_local)) {
    return {};
  }
  const auto is_written = [](const StagedRun& run) { return run.is_local || run.spilled; };
  const std::ranges::subrange written(std::ranges::find_if(runs, is_written),
                                      std::ranges::find_last_if(runs, is_written).begin() + 1);
  ContentSnapshot snapshot{.offset = written.front().position};
  for (const StagedRun& run : written) {
    snapshot.spans.push_back({.backing = is_written(run) ? Backing::staged : Backing::zeros,
                              .offset = run.position,
                              .extent = {.length = run.length, .staged = staged, .position = run.position}});
    snapshot.size += run.length;
  }
  return snapshot;
}

}  // namespace

bool PartUploader::spill_open_files() {
  if (spill_jobs_ > 0 || SteadyClock::now() < next_spill_) {
    return spill_jobs_ > 0;
  }
  std::vector<SpillCandidate> candidates;
  for (const OverlayFile& file : overlay_.files()) {
    if (file.is_dirty() && file.content.layers.back().staged &&
        !file.content.layers.back().staged->is_unchecked()) {
      candidates.append_range(candidates_in(file.content.layers.back().staged));
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &SpillCandidate::local_bytes);
  std::uint64_t bytes = 0;
  for (const SpillCandidate& candidate : candidates) {
    const auto job = [this, candidate] {
      const Result<> spilled = spill(candidate.staged, candidate.part);
      const StateLock lock(mutex_);
      if (!spilled &&
          std::exchange(next_spill_, SteadyClock::now() + kSpillRetryDelay) < SteadyClock::now()) {
        log::warning("cannot make room for written bytes: {}", spilled.error().message);
      }
      --spill_jobs_;
      mutex_.notify_progress();
    };
    if (bytes > staging_capacity(disk_cache_, access_->fetcher.tenant()) / kSpilledShare ||
        !scheduler_.try_submit(Priority::requested, kLargeRequestWeight, job)) {
      break;
    }
    bytes += candidate.local_bytes;
    ++spill_jobs_;
  }
  return spill_jobs_ > 0;
}

Result<> PartUploader::spill(const std::shared_ptr<StagingFile>& staged, unsigned part) {
  const std::uint64_t start = kStreamedLayout.offset_of(part);
  if (staged->is_unchecked() || !staged->begin_spill(start, kStreamedLayout.offset_of(part + 1))) {
    return {};
  }
  const ContentSnapshot snapshot = written_bytes_of(staged, part);
  const auto put = [&]() -> Result<ObjectInfo> {
    const StateLock lock(mutex_);
    FL_TRY(record_spill_folder(*staged));
    const std::string folder = *staged->spill_folder;
    ContentReader reader(*access_, snapshot, scheduler_.stopping());
    return mutex_.unlocked(
        [&] { return put_spilled(access_->source, folder, reader.payload(), {}, scheduler_.stopping()); });
  };
  const Result<ObjectInfo> object = snapshot.size == 0 ? ObjectInfo() : put();

  const std::scoped_lock changing(staged->change_mutex());
  if (!staged->end_spill(start) || snapshot.size == 0) {
    return {};
  }
  FL_TRY(object);
  const StateLock lock(mutex_);
  return replace_by_spilled(
      *staged, {.position = snapshot.offset,
                .object = {.key = object->key, .version = object->version, .size = object->size}});
}

/// The folder is in the journal before the source hears of it, so a kill leaves none behind.
Result<> PartUploader::record_spill_folder(StagingFile& staged) {
  if (!staged.spill_folder) {
    UploadHandle folder =
        add_upload(access_, spill_folder_for(overlay_.root_prefix(), format_text("{:016x}", random_id())));
    adopt_spill_folder(staged, folder.get_deleter().shared);
    std::ignore = folder.release();
  }
  if (!staged.has_spilled()) {
    FL_TRY(journal_.save());
    FL_TRY(journal_.sync());
  }
  return {};
}

void PartUploader::adopt_spill_folder(StagingFile& staged, const std::shared_ptr<PendingUpload>& folder) {
  staged.spill_folder = {&folder->to.key, [folder](const std::string*) { folder->is_abandoned = true; }};
}

Result<> PartUploader::replace_by_spilled(StagingFile& staged, const SpilledRange& range) {
  staged.add_spilled(range);
  staged.drop_ranges(range.position, range.end());
  journal_.rows().record(staged, range);
  FL_TRY(journal_.save());
  FL_TRY(staged.is_durable ? journal_.sync() : Result<>());
  FL_TRY(mutex_.unlocked([&] { return staged.free_spilled(range.position, range.end()); }));
  mutex_.notify_progress();
  return {};
}

}  // namespace feedline::writing
