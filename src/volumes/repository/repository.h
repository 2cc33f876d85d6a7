#pragma once

#include "view/view.h"
#include "volumes/repository/disk_quota.h"
#include "volumes/types/volume_types.h"

namespace feedline::volume {

/// The objects of a store, which is a bucket's prefix or a folder. Keys are relative to it. Thread-safe.
class Repository {
 public:
  /// Whether bytes may come from this machine's cache or from a peer, and not from the store itself.
  enum class ReadFrom : std::uint8_t { anywhere, repository };

  /// One that a user has named.
  Repository(const SourceAddress& address, std::shared_ptr<View> view);

  /// One in the cache's folder.
  Repository(const std::string& folder, DiskQuota& quota);

  /// The names in a folder, whose key ends in a slash. Those of subfolders end in one too.
  Result<std::vector<std::string>> list(const std::string& folder, const Cancel& cancel);
  Result<bool> has(const std::string& key, const Cancel& cancel);
  Result<std::uint64_t> size_of(const std::string& key, const Cancel& cancel);

  /// For a record, which is small.
  Result<std::string> get(const std::string& key, const Cancel& cancel);

  /// Fails as `exists` if something is there. A second call with the same `attempt` clears up after the
  /// first.
  Result<> add(const std::string& key, const Payload& bytes, std::uint64_t attempt, const Cancel& cancel);
  Result<> replace(const std::string& key, std::string_view bytes, const Cancel& cancel);
  Result<> remove(const std::string& key, const Cancel& cancel);

  /// A range of an object that never changes. It is not kept in the cache unless peers could want it.
  Result<> stream(const std::string& key, std::uint64_t offset, std::uint64_t length, ReadFrom from,
                  const ByteSink& sink, const Cancel& cancel);

  // These are for a bucket, and keep what they fetch in the cache.
  Result<> read(const std::string& key, std::uint64_t offset, std::span<char> out, const Cancel& cancel);
  bool prefetch(const std::string& key);  ///< Returns false if too many requests are waiting.
  void evict(const std::string& key);

  /// Grows whenever the cache drops bytes, which may be ones that were fetched ahead.
  [[nodiscard]] std::uint64_t cache_removals() const { return view_->cache().disk_cache().removals(); }

  /// Makes what arrives of this store count for a meter.
  MeterSet::Subscription subscribe(Meter& meter) { return view_ ? view_->subscribe(root_, meter) : nullptr; }

  /// Before so much is written.
  Result<> reserve(std::uint64_t bytes) { return quota_ != nullptr ? quota_->reserve(bytes) : Result<>(); }

  [[nodiscard]] bool is_folder() const { return is_folder_; }
  [[nodiscard]] std::string path_of(const std::string& key) const { return '/' + root_ + key; }

  /// Whether its files are used where they are. Otherwise the machine makes a copy.
  [[nodiscard]] bool is_in_place() const { return is_in_place_; }

  /// Tells it from other stores, and can be a folder's name.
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
  const std::shared_ptr<View> view_;
  const std::shared_ptr<Source> source_;
  DiskQuota* const quota_ = nullptr;
};

}  // namespace feedline::volume
