// Reads a range of one version of an object, for a client that may be slow.
//
// If a response is cut short, some clients request the rest with no condition, and join bytes of two
// versions. So when a newer version replaces this one in the disk cache, the download saves the cached bytes
// that it still needs.
#pragma once

#include <map>

#include "base/mutex.h"
#include "view/view.h"

namespace feedline::objects {

/// For use by one thread, which reads sequentially.
class ObjectDownload {
 public:
  ObjectDownload(View& view, Object object, std::uint64_t offset, std::uint64_t size);
  ObjectDownload(ObjectDownload&&) = delete;

  /// Fills `out` with the next bytes, which lie within one chunk.
  Result<> read(std::span<char> out, const Cancel& cancel);

  /// Fetches all that is still to be read, so that a later change of the source can't end the download.
  Result<> fetch_rest(const Cancel& cancel);

 private:
  [[nodiscard]] ChunkRange remaining_chunks() const;
  void save_cached_bytes();
  bool read_saved(std::span<char> out);

  View& view_;
  DiskCache& disk_cache_;
  Fetcher& fetcher_;
  const Object object_;
  const std::uint64_t end_;
  std::atomic<std::uint64_t> offset_;

  Mutex mutex_;
  /// The chunks of a replaced large object, by number. They hold its file open.
  std::map<std::uint64_t, DiskCache::ChunkLocation> saved_chunks_ FL_GUARDED_BY(mutex_);
  /// A replaced small object is copied whole, since its space in the disk cache's pack is freed.
  std::string saved_bytes_ FL_GUARDED_BY(mutex_);

  const KeyedCallbacks::Registration on_replacement_;  // Last, so that it is unregistered first.
};

}  // namespace feedline::objects
