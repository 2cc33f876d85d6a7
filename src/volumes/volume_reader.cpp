#include "volumes/volume_reader.h"

#include <fcntl.h>

#include "prefetch/readahead_policy.h"
#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

constexpr std::uint64_t kMaxTrackedLargeFiles = 256;

/// The blocks that VerifiedPieces has checksums of. They are larger than those of EROFS.
constexpr std::uint64_t kChecksummedBytes = feedline::kBlockBytes;

// The readahead policy counts in chunks, and this reader in pieces.
static_assert(kPieceBytes == kChunkBytes);

}  // namespace

VolumeReader::VolumeReader(OpenVersion opened_version, Meter& meter)
    : opened_(std::move(opened_version)),
      meter_(meter),
      subscription_(opened_.primary.repository().subscribe(meter)),
      starts_(opened_.primary.track_starts()),
      segment_files_(index().segments().size()),
      pieces_read_(kMaxTrackedLargeFiles),
      prefetched_at_removals_(index().packs().size()) {}

Result<std::vector<Slice>> VolumeReader::read_slices(const VolumeIndex::InodeView& file, std::uint64_t offset,
                                                     std::uint64_t length, const Cancel& cancel) {
  if (file.piece_count() == 0) {
    const auto copy = std::make_shared<const Buffer>(
        Buffer::copy_of(file.content.substr(std::min(offset, file.content.size()), length)));
    return std::vector<Slice>{{.buffer = copy, .bytes = copy->view()}};
  }
  std::vector<Slice> slices;
  const std::uint64_t total = std::min(length, file.size - std::min(offset, file.size));
  for (std::uint64_t done = 0; done < total; done += slices.back().bytes.size()) {
    const std::uint64_t position = (offset + done) / kPieceBytes;
    PieceRange range{.number = FL_TRY(index().piece_of(file, position)),
                     .piece_bytes = std::min(kPieceBytes, file.size - (position * kPieceBytes)),
                     .offset = (offset + done) % kPieceBytes};
    range.length = std::min(total - done, range.piece_bytes - range.offset);
    slices.push_back(FL_TRY(read_in_piece(file, position, range, cancel)));
  }
  meter_.read_bytes += total;
  return slices;
}

Result<std::uint64_t> VolumeReader::read(const VolumeIndex::InodeView& file, std::uint64_t offset,
                                         std::span<char> out, const Cancel& cancel) {
  std::uint64_t done = 0;
  for (const Slice& slice : FL_TRY(read_slices(file, offset, out.size(), cancel))) {
    done += slice.bytes.copy(out.data() + done, slice.bytes.size());
  }
  return done;
}

Result<Slice> VolumeReader::read_in_piece(const VolumeIndex::InodeView& file, std::uint64_t position,
                                          const PieceRange& range, const Cancel& cancel) {
  const auto find_bytes = [&] { return verified_.find_bytes(range.number, range.offset, range.length); };
  std::optional<Slice> slice = find_bytes();
  if (const auto checksums = slice ? nullptr : verified_.find_checksums(range.number)) {
    slice = read_blocks(range, *checksums, cancel);
  }
  if (slice) {
    return *std::move(slice);
  }

  // The kernel's readahead asks for several parts of a piece at once.
  const auto leader = FL_TRY(whole_reads_.lead(std::to_string(range.number), cancel));
  if (slice = find_bytes(); slice) {
    return *std::move(slice);
  }
  std::optional<Buffer> bytes = read_data_file(range.number, 0, range.piece_bytes);
  if (!bytes || !is_intact(index().pieces()[range.number], bytes->view())) {
    bytes.reset();
    if (!record_read(range)) {
      prefetch(file, position);
    }
    const Stopwatch::Interval waiting(meter_.remote_wait);
    bytes = FL_TRY(read_remote_piece(range, cancel));
  }
  const auto piece = std::make_shared<const Buffer>(*std::move(bytes));
  verified_.add(range.number, piece, range.length);
  return Slice{.buffer = piece, .bytes = piece->view().substr(range.offset, range.length)};
}

std::optional<Slice> VolumeReader::read_blocks(const PieceRange& range, const Checksums& checksums,
                                               const Cancel& cancel) {
  const std::uint64_t first = range.offset / kChecksummedBytes;
  const std::uint64_t start = first * kChecksummedBytes;
  const std::uint64_t length =
      std::min(divide_up(range.offset + range.length, kChecksummedBytes) * kChecksummedBytes,
               range.piece_bytes) -
      start;
  const auto matches = [&](const Buffer& bytes) {
    return first < checksums.size() &&
           blocks_match(bytes.view(), std::span(checksums).subspan(first), 0, length);
  };
  const auto slice_of = [&](Buffer bytes) {
    const auto blocks = std::make_shared<const Buffer>(std::move(bytes));
    return Slice{.buffer = blocks, .bytes = blocks->view().substr(range.offset - start, range.length)};
  };
  if (std::optional<Buffer> local = read_data_file(range.number, start, length); local && matches(*local)) {
    return slice_of(*std::move(local));
  }
  if (opened_.primary.repository().is_folder()) {
    return std::nullopt;
  }
  record_read(range);
  const Stopwatch::Interval waiting(meter_.remote_wait);
  Result<Buffer> cached = read_through_cache(range.number, start, length, cancel);
  return cached && matches(*cached) ? std::optional(slice_of(*std::move(cached))) : std::nullopt;
}

Result<Buffer> VolumeReader::read_remote_piece(const PieceRange& range, const Cancel& cancel) {
  const Piece piece = index().pieces()[range.number];
  const std::string key = pack_key_of(range.number);
  if (Repository& repository = opened_.primary.repository(); !repository.is_folder()) {
    Result<Buffer> cached = read_through_cache(range.number, 0, range.piece_bytes, cancel);
    if (cached ? is_intact(piece, cached->view()) : cached.error().kind != ErrorKind::stale) {
      return cached;
    }
    repository.evict(key);
  }
  Buffer bytes;
  const PieceRunSink take = [&](std::span<const Piece>, std::string_view blocks) {
    bytes = Buffer::copy_of(blocks.substr(0, range.piece_bytes));
    return Result<>();
  };
  FL_TRY(read_pieces(opened_.primary, index(), index().pack_of(range.number), {&piece, 1},
                     Repository::ReadFrom::repository, take, cancel));
  if (bytes.size() != range.piece_bytes || !is_intact(piece, bytes.view())) {
    return fail(ErrorKind::failed, "the pack {} is damaged. `feedline volume verify` names its files", key);
  }
  return bytes;
}

std::optional<Buffer> VolumeReader::read_data_file(std::uint32_t number, std::uint64_t offset,
                                                   std::uint64_t length) {
  const Stopwatch::Interval reading(meter_.disk_wait);
  const std::uint32_t segment = index().pack_of(number).segment;
  MutexLock lock(mutex_);
  std::shared_ptr<const Fd> file = segment_files_[segment];
  lock.unlock();
  if (!file) {
    Result<Fd> opened = open_plain_file(opened_.local.segment_path(index().segments()[segment]), O_RDONLY);
    if (!opened) {
      return std::nullopt;
    }
    file = std::make_shared<const Fd>(*std::move(opened));
    lock.lock();
    segment_files_[segment] = file;
    lock.unlock();
  }
  Buffer bytes(length);
  return read_at(*file, bytes.span(), index().pieces()[number].offset() + offset)
             ? std::optional(std::move(bytes))
             : std::nullopt;
}

Result<Buffer> VolumeReader::read_through_cache(std::uint32_t number, std::uint64_t offset,
                                                std::uint64_t length, const Cancel& cancel) {
  return opened_.primary.repository().read(pack_key_of(number), offset_in_pack(number) + offset, length,
                                           cancel);
}

std::string VolumeReader::pack_key_of(std::uint32_t number) const {
  const Pack& pack = index().pack_of(number);
  return opened_.primary.pack_key(index().segments()[pack.segment], pack);
}

std::uint64_t VolumeReader::offset_in_pack(std::uint32_t number) const {
  return index().pieces()[number].offset() - index().pack_of(number).offset();
}

bool VolumeReader::record_read(const PieceRange& range) {
  return starts_ && opened_.primary.repository().record_read(
                        *starts_, pack_key_of(range.number),
                        {.offset = offset_in_pack(range.number), .length = range.piece_bytes});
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
    if (prefetched_at != removals && repository.prefetch(pack_key_of(number))) {
      prefetched_at = removals;
    }
  }
}

}  // namespace feedline::volume
