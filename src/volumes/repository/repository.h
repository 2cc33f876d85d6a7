#pragma once

#include "view/view.h"
#include "volumes/repository/disk_quota.h"
#include "volumes/types/volume_types.h"

namespace feedline::volume {

/// Reads and writes the objects of one repository, which is a bucket's prefix or a folder. Keys are relative
/// to the repository. Thread-safe.
class Repository {
 public:
  /// `anywhere` also allows the disk cache and peers.
  enum class ReadFrom : std::uint8_t { anywhere, repository };

  /// A repository that a user has named.
  Repository(const SourceAddress& address, std::shared_ptr<View> view);

  /// A repository in the cache's folder.
  Repository(const std::string& folder, DiskQuota& quota);

  /// The sorted names in `folder`, which must end in a slash. The names of subfolders end in a slash too.
  Result<std::vector<std::string>> list(const std::string& folder, const Cancel& cancel);
  Result<bool> has(const std::string& key, const Cancel& cancel);
  Result<ObjectMetadata> metadata_of(const std::string& key, const Cancel& cancel);
  Result<std::uint64_t> size_of(const std::string& key, const Cancel& cancel);

  /// Reads a whole record, which must be small.
  Result<std::string> get(const std::string& key, const Cancel& cancel);

  /// Fails as `exists` if the key is taken. A second call with the same `write_id` cleans up what the first
  /// left.
  Result<> add(const std::string& key, const Payload& bytes, std::uint64_t write_id, const Cancel& cancel);

  /// Like `add`, but succeeds if the key is taken. For keys under which only equal bytes can be stored.
  Result<> add_if_missing(const std::string& key, const Payload& bytes, std::uint64_t write_id,
                          const Cancel& cancel);

  Result<> replace(const std::string& key, std::string_view bytes, const Cancel& cancel);
  Result<> remove(const std::string& key, const Cancel& cancel);

  /// Reads a range of an immutable object. The bytes enter the disk cache only if peers could want them.
  Result<> stream(const std::string& key, std::uint64_t offset, std::uint64_t length, ReadFrom from,
                  const ByteSink& sink, const Cancel& cancel);

  // These are only for a repository in a bucket, and go through the disk cache.
  Result<Buffer> read(const std::string& key, std::uint64_t offset, std::uint64_t length,
                      const Cancel& cancel);
  bool prefetch(const std::string& key);  ///< Returns false if too many requests are waiting.
  void evict(const std::string& key);

  /// Tracks the starts of jobs that read the volume at `prefix`. Null for a folder. The repository must
  /// outlive it.
  std::unique_ptr<replay::StartTracker> track_starts(const std::string& prefix);

  /// Tells `starts` of a `read` that is about to follow, and returns whether a replay covers it.
  bool record_read(replay::StartTracker& starts, const std::string& key, ByteRange range) const;

  /// Grows whenever the disk cache drops bytes, which may be prefetched ones.
  [[nodiscard]] std::uint64_t cache_removals() const { return disk_cache_->removals(); }

  /// Counts the bytes fetched from this repository in `meter`.
  MeterSet::Subscription subscribe(Meter& meter) { return view_ ? view_->subscribe(root_, meter) : nullptr; }

  /// Call this before writing `bytes`, so that they count against the quota, if there is one.
  Result<> reserve(std::uint64_t bytes) { return quota_ != nullptr ? quota_->reserve(bytes) : Result<>(); }

  [[nodiscard]] bool is_folder() const { return is_folder_; }
  [[nodiscard]] std::string path_of(const std::string& key) const { return '/' + root_ + key; }

  /// Whether the repository's files are mounted where they lie. Otherwise this machine makes a copy.
  [[nodiscard]] bool is_in_place() const { return is_in_place_; }

  /// Unique to this repository, and valid as a folder's name.
  [[nodiscard]] std::string id() const;
  [[nodiscard]] const SourceIdentity& identity() const { return identity_; }

 private:
  Result<Object> object_of(const std::string& key, const Cancel& cancel);
  Result<> with_object(const std::string& key, const Cancel& cancel,
                       const std::function<Result<>(const Object&)>& use);
  Result<> stream_object(const Object& object, std::uint64_t offset, std::uint64_t length, ReadFrom from,
                         const ByteSink& sink, const Cancel& cancel);
  Result<> stream_cached(const Object& object, std::uint64_t offset, std::uint64_t length,
                         const ByteSink& sink, const Cancel& cancel);

  const std::string root_;
  const SourceIdentity identity_;
  const bool is_folder_;
  const bool is_in_place_;
  const std::shared_ptr<View> view_;  // Null for a repository in the cache's folder, like the next three.
  Cache* const cache_ = nullptr;
  DiskCache* const disk_cache_ = nullptr;
  CacheCounters* const counters_ = nullptr;
  const std::shared_ptr<Source> source_;
  DiskQuota* const quota_ = nullptr;  // Null for a repository that a user has named.
};

}  // namespace feedline::volume
