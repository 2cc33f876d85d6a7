#include "write/upload/cache_after_upload.h"

#include "base/thread_group.h"

namespace feedline::writing {
namespace {

/// Chunks that are partly the base's have to be held in memory while the base's cached chunks are re-keyed.
constexpr std::size_t kMaxMixedChunks = 16;

/// A large file that can't be adopted is copied by several threads, since its next change waits for the copy.
constexpr std::uint64_t kChunksPerCopier = 16;
constexpr std::uint64_t kMaxCopiers = 16;

bool is_one_staging_file(const ContentSnapshot& snapshot) {
  const ContentSpan& first = snapshot.spans.front();
  return snapshot.spans.size() == 1 && first.backing == Backing::staged && first.extent.position == 0;
}

}  // namespace

void cache_after_upload(DiskCache& disk_cache, const SourceAccess& access, const ContentSnapshot& snapshot,
                        const Checksums& checksums, const Object& object, SharedBytes shared,
                        const Cancel& cancel) {
  if (object.size == 0 || object.id() == snapshot.base.id()) {
    return;
  }
  const PrincipalId principal = access.fetcher.principal();
  if (const std::shared_ptr<StagingFile>& staged = snapshot.spans.front().extent.staged;
      shared == SharedBytes::none && !object.is_small() && is_one_staging_file(snapshot) &&
      checksums.size() == divide_up(object.size, kBlockBytes) &&
      disk_cache.adopt_file(object, staged->path(), checksums, principal)) {
    return staged->transfer_to_cache();
  }

  const auto reads_base = [&](std::uint64_t chunk) {
    return snapshot.slice(chunk * kChunkBytes, kChunkBytes).reads_from(Backing::base);
  };
  const auto is_unchanged = [&](std::uint64_t chunk) {
    return snapshot.slice(chunk * kChunkBytes, kChunkBytes).is_all_base() &&
           snapshot.base.bytes_in(chunk) == object.bytes_in(chunk);
  };
  const auto read_or_empty = [&](std::uint64_t chunk) {
    std::string bytes(object.bytes_in(chunk), '\0');
    return ContentReader(access, snapshot, cancel).read(chunk * kChunkBytes, bytes) ? bytes : "";
  };
  const auto write_chunk = [&](std::uint64_t chunk, const std::string& bytes) {
    DiskSpace::ReservationPtr reservation = bytes.empty() ? nullptr : disk_cache.reserve(bytes.size(), {});
    return reservation && disk_cache.write(object, chunk, bytes, principal, reservation);
  };

  const bool rekeys =
      shared != SharedBytes::staged_and_base && !object.is_small() && !snapshot.base.is_small();
  if (shared == SharedBytes::staged_and_base && object.chunks() > kMaxMixedChunks && snapshot.is_all_base()) {
    return;
  }
  std::map<std::uint64_t, std::string> mixed;
  for (std::uint64_t chunk = 0; chunk < object.chunks() && mixed.size() < kMaxMixedChunks; ++chunk) {
    if (reads_base(chunk) && !(rekeys && is_unchanged(chunk)) && disk_cache.contains(snapshot.base, chunk)) {
      mixed[chunk] = read_or_empty(chunk);
    }
  }
  if (rekeys) {
    disk_cache.rekey(snapshot.base, object, principal, is_unchanged);
  }
  for (const auto& [chunk, bytes] : mixed) {
    write_chunk(chunk, bytes);
  }
  const std::uint64_t copiers = std::min(divide_up(object.chunks(), kChunksPerCopier), kMaxCopiers);
  std::ignore = parallel_for(object.chunks(), copiers, [&](std::size_t chunk) {
    const bool goes_on = !cancel() && (reads_base(chunk) || write_chunk(chunk, read_or_empty(chunk)));
    return goes_on ? Result<>() : cancelled();
  });
}

}  // namespace feedline::writing
