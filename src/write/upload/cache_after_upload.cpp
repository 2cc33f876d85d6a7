#include "write/upload/cache_after_upload.h"

namespace feedline::writing {
namespace {

/// Chunks that are partly the base's have to be held in memory while the base's cached chunks are re-keyed.
constexpr std::size_t kMaxMixedChunks = 16;

bool is_one_staging_file(const ContentSnapshot& snapshot) {
  const ContentSpan& first = snapshot.spans.front();
  return snapshot.spans.size() == 1 && first.backing == ContentSpan::Backing::staged &&
         first.extent.position == 0;
}

class CacheFill {
 public:
  CacheFill(View& view, const ContentSnapshot& snapshot, const Object& object, const Cancel& cancel)
      : disk_cache_(view.cache().disk_cache()),
        snapshot_(snapshot),
        object_(object),
        reader_(view, snapshot, cancel),
        principal_(view.fetcher().principal()),
        cancel_(cancel) {}

  void run() {
    if (!object_.is_small() && is_one_staging_file(snapshot_) &&
        disk_cache_.adopt_file(object_, snapshot_.spans.front().extent.staged->path(), reader_.payload(),
                               principal_)) {
      snapshot_.spans.front().extent.staged->transfer_to_cache();
      return;
    }
    const bool rekeys = !object_.is_small() && !snapshot_.base.is_small();
    std::map<std::uint64_t, std::string> mixed;
    for (std::uint64_t chunk = 0; chunk < object_.chunks() && mixed.size() < kMaxMixedChunks; ++chunk) {
      if (slice(chunk).reads_from(ContentSpan::Backing::base) && !(rekeys && is_unchanged(chunk)) &&
          disk_cache_.contains(snapshot_.base, chunk)) {
        mixed[chunk] = read(chunk);
      }
    }
    if (rekeys) {
      disk_cache_.rekey(snapshot_.base, object_, principal_,
                        [&](std::uint64_t chunk) { return is_unchanged(chunk); });
    }
    for (const auto& [chunk, bytes] : mixed) {
      write(chunk, bytes);
    }
    for (std::uint64_t chunk = 0; chunk < object_.chunks() && !cancel_(); ++chunk) {
      if (!slice(chunk).reads_from(ContentSpan::Backing::base) && !write(chunk, read(chunk))) {
        return;
      }
    }
  }

 private:
  [[nodiscard]] ContentSnapshot slice(std::uint64_t chunk) const {
    return snapshot_.slice(chunk * kChunkBytes, kChunkBytes);
  }

  [[nodiscard]] bool is_unchanged(std::uint64_t chunk) const {
    return slice(chunk).is_all_base() && snapshot_.base.bytes_in(chunk) == object_.bytes_in(chunk);
  }

  /// Empty if the chunk can't be read.
  std::string read(std::uint64_t chunk) {
    std::string bytes(object_.bytes_in(chunk), '\0');
    return reader_.read(chunk * kChunkBytes, bytes) ? bytes : "";
  }

  bool write(std::uint64_t chunk, const std::string& bytes) {
    DiskSpace::ReservationPtr room = bytes.empty() ? nullptr : disk_cache_.reserve(bytes.size(), {});
    return room && disk_cache_.write(object_, chunk, bytes, principal_, room);
  }

  DiskCache& disk_cache_;
  const ContentSnapshot& snapshot_;
  const Object& object_;
  ContentReader reader_;
  const PrincipalId principal_;
  const Cancel& cancel_;
};

}  // namespace

void cache_after_upload(View& view, const ContentSnapshot& snapshot, const Object& object,
                        const Cancel& cancel) {
  if (object.size > 0 && object.id() != snapshot.base.id()) {
    CacheFill(view, snapshot, object, cancel).run();
  }
}

}  // namespace feedline::writing
