#include "prefetch/dataset_prefetcher.h"

#include "crypto/hash.h"

namespace feedline {
namespace {

/// A folder's statistics restart after a pause of this length, so that occasional reads never add up to an
/// epoch.
constexpr Duration kFolderStatsLifetime = 30s;

/// A reader that goes through the subfolders in order must have visited at least 8 of them, and at least a
/// sixteenth of them, before their parent is prefetched.
constexpr std::uint64_t kChildrenInOrder = 8;
constexpr std::uint64_t kShareInOrder = 16;

/// A file that is larger than this multiple of the largest one read is skipped. It is an archive or a
/// checkpoint among the samples.
constexpr std::uint64_t kMaxSizeRatio = 8;

/// Of n shuffled reads, about ln(n) go beyond all earlier keys. Of workers that read in order, the foremost
/// does so with each read.
constexpr std::uint64_t kAdvancesOfAShuffle = 12;
constexpr std::uint64_t kMaxWorkersInOrder = 64;

/// A member that has read nothing for this long leaves its part of a prefetch to the other members.
constexpr Duration kReadingTimeout = 5s;

constexpr std::uint64_t kMaxTrackedFolders = 4096;
constexpr std::size_t kMaxTrackedChildren = 1024;

}  // namespace

DatasetPrefetcher::DatasetPrefetcher(std::string root, Catalog& catalog, TreeWalker& walker,
                                     PrefetchRunner& runner)
    : root_(std::move(root)),
      catalog_(catalog),
      walker_(walker),
      runner_(runner),
      folders_(kMaxTrackedFolders) {}

void DatasetPrefetcher::record_read(const Object& object, bool counts_as_file, bool missed) {
  // A guess brings a file no further than to its owner, so one that is there already counts as a hit.
  missed = missed && (runner_.peers() == nullptr || !runner_.peers()->is_likely_at_owner(object));
  // A warm epoch needs no prefetch, so its reads aren't counted, and take no lock.
  const Instant now = runner_.clock().now();
  if (missed) {
    count_hits_until_ = now + kFolderStatsLifetime;
  } else if (now > count_hits_until_.load() && !runner_.is_running()) {
    return;
  }
  const std::vector<CandidateFolder> candidates = count_read(object, counts_as_file, missed);
  for (const CandidateFolder& candidate : candidates) {
    if (candidate.stats->files < kFilesOfAnEpoch) {
      return;
    }
    if (reads_span_children(candidate)) {
      prefetch_folder(object.origin, candidate, true);
      // If the reader reads many files of each subfolder, it isn't shuffling, and the parent's prefetch may
      // reach its present subfolder too late. The loop then goes on to that subfolder.
      if (candidate.stats->files < kFilesOfAnEpoch * candidate.children) {
        return;
      }
    }
  }
  if (!candidates.empty() && candidates.back().own_files >= kFilesOfAnEpoch) {
    prefetch_folder(object.origin, candidates.back(), false);
  }
}

std::vector<DatasetPrefetcher::CandidateFolder> DatasetPrefetcher::count_read(const Object& object,
                                                                              bool counts_as_file,
                                                                              bool missed) {
  std::vector<CandidateFolder> candidates;
  const std::string_view key = object.key;
  const MutexLock lock(mutex_);
  for (std::size_t end = root_.size(), slash = 0; slash != std::string_view::npos; end = slash + 1) {
    slash = key.find('/', end);
    const std::string_view prefix = key.substr(0, end);
    const std::shared_ptr<FolderStats>* known = folders_.find(prefix);
    const std::shared_ptr<FolderStats>& stats =
        known != nullptr && (*known)->idle_for() < kFolderStatsLifetime
            ? *known
            : folders_.put(std::string(prefix), std::make_shared<FolderStats>(runner_.clock()));
    stats->record_read();
    if (counts_as_file &&
        (stats->files >= kFilesOfAnEpoch || stats->first_files.insert(hash64(key)).second)) {
      ++stats->files;
      stats->score_read(key, missed);
      stats->largest_file_bytes = std::max(stats->largest_file_bytes.load(), object.size);
      if (slash == std::string_view::npos) {
        ++stats->own_files;
      } else if (stats->children.size() < kMaxTrackedChildren) {
        stats->children.insert(hash64(key.substr(end, slash - end)));
      }
    }
    if (missed) {
      candidates.push_back({std::string(prefix), stats, stats->children.size(), stats->own_files});
    }
  }
  return candidates;
}

void DatasetPrefetcher::FolderStats::score_read(std::string_view key, bool missed) {
  if (key > furthest_key) {
    furthest_key = key;
    ++advances;
  }
  if (advances > kAdvancesOfAShuffle + (files / kMaxWorkersInOrder)) {
    score.record_read(missed);
  } else {
    score.record_shuffled_read(missed);
  }
}

bool DatasetPrefetcher::reads_span_children(const CandidateFolder& candidate) {
  const TimedListing listed =
      candidate.children > 1 ? catalog_.last_listing(candidate.prefix) : TimedListing();
  if (!listed.listing) {
    return false;
  }
  const std::uint64_t folders = std::min(listed.listing->folders(), kMaxTrackedChildren);
  // Shuffled reads land in a new subfolder nearly every time, until they have visited nearly all.
  const bool shuffled = 4 * candidate.children >= 3 * std::min(candidate.stats->files.load(), folders);
  return shuffled || candidate.children >= std::max(kChildrenInOrder, folders / kShareInOrder);
}

void DatasetPrefetcher::prefetch_folder(const std::string& origin, const CandidateFolder& candidate,
                                        bool recursive) {
  if (!candidate.stats->may_start_prefetch()) {
    return;
  }
  const auto is_ahead = [stats = candidate.stats] { return stats->score.is_ahead(); };
  const auto task = [this, origin, candidate, recursive](BulkFetch& bulk_fetch,
                                                         const auto& may_continue) -> Result<> {
    ChunkPeers::IsAssigned is_assigned = [](const Object&) { return true; };
    if (ChunkPeers* peers = runner_.peers()) {
      is_assigned = peers->share_prefetch(candidate.prefix, recursive, [stats = candidate.stats] {
        return stats->idle_for() < kReadingTimeout;
      });
    }
    const TreeWalker::Visitor add = [&](const std::string& prefix, const ListingEntry& entry) -> Result<> {
      if (entry.kind == EntryKind::folder ||
          entry.size > std::min(kMaxSizeRatio * candidate.stats->largest_file_bytes, kMaxSampleBytes)) {
        return {};
      }
      const Object object = object_for(origin, prefix, entry);
      if (!is_assigned(object)) {
        return {};
      }
      return bulk_fetch.add(object, 0, [&] {
        const bool continues = may_continue();
        candidate.stats->score.record_fetch(continues ? 1 : 0);
        return continues;
      });
    };
    const Cancel stop = [&] { return !may_continue(); };
    if (recursive) {
      return walker_.walk(
          candidate.prefix, add, [](const Error&) { return Result<>(); }, stop,
          TreeWalker::Purpose::speculative);
    }
    const auto add_entry = [&](const ListingEntry& entry, std::uint64_t) {
      return add(candidate.prefix, entry).transform([] { return true; });
    };
    return catalog_.for_each(candidate.prefix, FL_TRY(catalog_.list(candidate.prefix, stop)), 0, add_entry,
                             stop);
  };
  runner_.start(candidate.stats, {.protected_prefix = record_prefix_of_folder(origin, candidate.prefix),
                                  .task = task,
                                  .is_ahead = is_ahead,
                                  .stays_at_owner = true});
}

}  // namespace feedline
