#include "volumes/volume_reader.h"

#include <fcntl.h>

#include "prefetch/readahead_policy.h"
#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

constexpr std::uint64_t kRecentPieces = 16;
constexpr std::uint64_t kMaxTrackedLargeFiles = 256;

// The readahead policy counts in chunks, and this reader in pieces.
static_assert(kPieceBytes == kChunkBytes);

}  // namespace

VolumeReader::VolumeReader(OpenVersion opened_version, Meter& meter)
    : opened_(std::move(opened_version)),
      meter_(meter),
      subscription_(opened_.primary.repository().subscribe(meter)),
      segment_files_(index().segments().size()),
      recent_pieces_(kRecentPieces),
      pieces_read_(kMaxTrackedLargeFiles),
      prefetched_at_removals_(index().packs().size()) {}

Result<std::uint64_t> VolumeReader::read(const VolumeIndex::InodeView& file, std::uint64_t offset,
                                         std::span<char> out, const Cancel& cancel) {
  if (file.piece_count() == 0) {
    return file.content.copy(out.data(), out.size(), std::min(offset, file.content.size()));
  }
  const std::uint64_t total = std::min(out.size(), file.size - std::min(offset, file.size));
  for (std::uint64_t done = 0; done < total;) {
    const Bytes piece = FL_TRY(piece_of(file, (offset + done) / kPieceBytes, cancel));
    done += piece->copy(&out[done], total - done, (offset + done) % kPieceBytes);
  }
  meter_.read_bytes += total;
  return std::uint64_t{total};
}

Result<VolumeReader::Bytes> VolumeReader::piece_of(const VolumeIndex::InodeView& file, std::uint64_t position,
                                                   const Cancel& cancel) {
  const std::uint32_t number = FL_TRY(index().piece_of(file, position));
  if (const MutexLock lock(mutex_); const Bytes* recent = recent_pieces_.find(std::to_string(number))) {
    return *recent;
  }
  auto bytes =
      std::make_shared<std::string>(std::min(kPieceBytes, file.size - (position * kPieceBytes)), '\0');
  if (!read_local(number, *bytes)) {
    prefetch(file, position);
    const Stopwatch::Interval waiting(meter_.remote_wait);
    FL_TRY(read_remote(number, *bytes, cancel));
  }
  const MutexLock lock(mutex_);
  return recent_pieces_.put(std::to_string(number), std::move(bytes));
}

bool VolumeReader::read_local(std::uint32_t number, std::span<char> out) {
  const Stopwatch::Interval reading(meter_.disk_wait);
  const std::uint32_t segment = index().pack_of(number).segment;
  MutexLock lock(mutex_);
  std::shared_ptr<const Fd> file = segment_files_[segment];
  lock.unlock();
  if (!file) {
    Result<Fd> opened = open_plain_file(opened_.local.segment_path(index().segments()[segment]), O_RDONLY);
    if (!opened) {
      return false;
    }
    file = std::make_shared<const Fd>(*std::move(opened));
    lock.lock();
    segment_files_[segment] = file;
    lock.unlock();
  }
  const Piece piece = index().pieces()[number];
  return read_at(*file, out, piece.offset()) && is_intact(piece, {out.data(), out.size()});
}

Result<> VolumeReader::read_remote(std::uint32_t number, std::span<char> out, const Cancel& cancel) {
  const Piece piece = index().pieces()[number];
  const Pack& pack = index().pack_of(number);
  const std::string key = opened_.primary.pack_key(index().segments()[pack.segment], pack);
  Repository& repository = opened_.primary.repository();
  if (!repository.is_folder()) {
    const Result<> read = repository.read(key, piece.offset() - pack.offset(), out, cancel);
    FL_TRY(failed_as(read, ErrorKind::stale) ? Result<>() : read);
    if (is_intact(piece, {out.data(), out.size()})) {
      return {};
    }
    repository.evict(key);
  }
  const PieceRunSink take = [&](std::span<const Piece>, std::string_view blocks) {
    blocks.copy(out.data(), out.size());
    return Result<>();
  };
  FL_TRY(read_pieces(opened_.primary, index(), pack, {&piece, 1}, Repository::ReadFrom::repository, take,
                     cancel));
  if (!is_intact(piece, {out.data(), out.size()})) {
    return fail(ErrorKind::failed, "the pack {} is damaged. `feedline volume verify` names its files", key);
  }
  return {};
}

void VolumeReader::prefetch(const VolumeIndex::InodeView& file, std::uint64_t position) {
  Repository& repository = opened_.primary.repository();
  if (repository.is_folder()) {
    return;
  }
  const MutexLock lock(mutex_);
  std::uint64_t window = 0;
  if (file.piece_count() <= kChunksBeforeReadahead) {
    small_files_read_ += position == 0 ? 1 : 0;
    window = small_files_read_ > kFilesOfAnEpoch ? 1 : 0;
  } else {
    const std::uint64_t* before = pieces_read_.find(std::to_string(file.id));
    const std::uint64_t read = pieces_read_.put(std::to_string(file.id), before != nullptr ? *before + 1 : 1);
    window = read > kChunksBeforeReadahead ? readahead_window(read) : 0;
  }
  const std::uint64_t removals = repository.cache_removals();
  std::uint32_t number = 0;
  for (std::uint64_t next = position; next < std::min(position + window, file.piece_count()); ++next) {
    number = index().piece_of(file, next, number + 1).value_or(0);
    const Pack& pack = index().pack_of(number);
    std::optional<std::uint64_t>& prefetched_at = prefetched_at_removals_[&pack - index().packs().data()];
    if (prefetched_at != removals &&
        repository.prefetch(opened_.primary.pack_key(index().segments()[pack.segment], pack))) {
      prefetched_at = removals;
    }
  }
}

}  // namespace feedline::volume
