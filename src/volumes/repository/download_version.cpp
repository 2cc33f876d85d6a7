#include "volumes/repository/download_version.h"

#include <fcntl.h>

#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

class VersionDownload {
 public:
  VersionDownload(const OpenVersion& opened, std::span<const IndexPtr> complete, const Cancel& cancel)
      : opened_(opened),
        index_(*opened.index),
        complete_(complete),
        cancel_(cancel),
        missing_(index_.pieces().size()) {}

  /// Returns the number of missing bytes.
  Result<std::uint64_t> find_missing() {
    std::atomic<std::uint64_t> bytes = 0;
    FL_TRY(parallel_for(index_.packs().size(), std::thread::hardware_concurrency(), [&](std::size_t number) {
      mark_missing(index_.packs()[number]);
      bytes += padded_bytes_of(missing_in(index_.packs()[number]));
      return cancel_() ? cancelled() : Result<>();
    }));
    return bytes.load();
  }

  Result<> fetch(JobProgress& progress) {
    for (const BuildId segment : index_.segments()) {
      files_.push_back(FL_TRY(open_for_direct_writes(opened_.local.segment_path(segment))));
    }
    FL_TRY(parallel_for(index_.packs().size(), kMaxConcurrentPacks,
                        [&](std::size_t number) { return fetch_pack(index_.packs()[number], progress); }));
    for (const Fd& file : files_) {
      FL_TRY(sync_to_disk(file));
    }
    return {};
  }

 private:
  void mark_missing(const Pack& pack) {
    const BuildId segment = index_.segments()[pack.segment];
    const Result<Fd> file = open_plain_file(opened_.local.segment_path(segment), O_RDONLY);
    const bool is_empty = !file || is_hole(*file, pack.offset(), pack.offset() + pack.bytes());
    std::string bytes;
    const auto is_on_disk = [&](const Piece& piece) {
      bytes.resize(piece.bytes);
      return piece.end() <= size_of(*file) && read_at(*file, bytes, piece.offset()) &&
             is_intact(piece, bytes);
    };
    std::uint32_t number = pack.first_piece;
    for (const Piece& piece : index_.pieces_in(pack)) {
      missing_[number++] = is_empty || !(is_in_complete_version(segment, piece) || is_on_disk(piece)) ? 1 : 0;
    }
  }

  [[nodiscard]] bool is_in_complete_version(BuildId segment, const Piece& piece) const {
    return std::ranges::any_of(complete_,
                               [&](const auto& other) { return other->has_piece(segment, piece); });
  }

  [[nodiscard]] std::vector<Piece> missing_in(const Pack& pack) const {
    std::vector<Piece> pieces;
    std::uint32_t number = pack.first_piece;
    std::ranges::copy_if(index_.pieces_in(pack), std::back_inserter(pieces),
                         [&](const Piece&) { return missing_[number++] != 0; });
    return pieces;
  }

  Result<> fetch_pack(const Pack& pack, JobProgress& progress) {
    const std::vector<Piece> pieces = missing_in(pack);
    if (pieces.empty()) {
      return {};
    }
    FL_TRY(opened_.local.repository().reserve(padded_bytes_of(pieces)));
    const std::string key = opened_.primary.pack_key(index_.segments()[pack.segment], pack);
    std::span<const Piece> rest = pieces;
    bool is_damaged = false;
    const PieceRunSink check_and_write = [&](std::span<const Piece> run,
                                             std::string_view blocks) -> Result<> {
      is_damaged = !is_run_intact(run, blocks);
      if (is_damaged) {
        return fail(ErrorKind::failed, "the pack {} is damaged. `feedline volume verify` names its files",
                    key);
      }
      FL_TRY(write_blocks(files_[pack.segment], blocks, run.front().offset()));
      rest = rest.subspan(run.size());
      progress.done_bytes += blocks.size();
      return {};
    };
    const auto read_rest = [&](Repository::ReadFrom from) {
      return read_pieces(opened_.primary, index_, pack, rest, from, check_and_write, cancel_);
    };
    // Damaged bytes may have come from the disk cache or a peer, so the repository itself is tried next.
    Result<> read = read_rest(Repository::ReadFrom::anywhere);
    return is_damaged ? read_rest(Repository::ReadFrom::repository) : read;
  }

  const OpenVersion& opened_;
  const VolumeIndex& index_;
  const std::span<const IndexPtr> complete_;
  const Cancel& cancel_;
  std::vector<char> missing_;  // By piece. A thread touches only the pieces of its own pack.
  std::vector<Fd> files_;      // By segment.
};

}  // namespace

Result<std::uint64_t> download_version(const OpenVersion& opened, std::span<const IndexPtr> complete,
                                       DiskQuota& quota, JobProgress& progress, const Cancel& cancel) {
  VersionDownload download(opened, complete, cancel);
  const std::uint64_t missing = FL_TRY(download.find_missing());
  FL_TRY(quota.check(missing));
  progress.bytes += missing;
  progress.totals_known = true;
  const VolumeStorage& copy = opened.local;
  // The hold protects the partial copy from GC. The version record then marks the copy as complete.
  FL_TRY(copy.add_hold(opened.version.build, 0, cancel));
  FL_TRY(download.fetch(progress));
  FL_TRY(copy.repository().replace(copy.version_key(opened.version.number), encode_version(opened.version),
                                   cancel));
  wait_for_later_ctime();  // OpenVersion::check_changed_files compares with the record's.
  FL_TRY(copy.release_holds(opened.version.build, cancel));
  return std::uint64_t{missing};
}

}  // namespace feedline::volume
