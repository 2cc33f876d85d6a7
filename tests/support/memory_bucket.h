#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <random>

#include "base/mutex.h"
#include "sources/source.h"

namespace feedline {

/// Objects in memory, listed as S3 does, with seeded faults. Thread-safe.
class MemoryBucket {
 public:
  explicit MemoryBucket(std::uint64_t seed = 0) : random_(seed) {}

  void put(const std::string& key, std::string bytes);
  void erase(const std::string& key);

  /// This share of requests fails, and the same share of bodies is cut short.
  void set_fault_share(double share);

  /// Called after each change that a writer makes, with the bucket locked. A deletion has no bytes.
  using Watcher = std::function<void(const std::string& key, const std::string* bytes)>;
  void watch(Watcher watcher);

  /// Denies all writes.
  void deny(bool denied) { denied_ = denied; }

  /// Denies writes to the keys that start with `prefix`, unless it is empty.
  void deny_prefix(std::string prefix);

  /// The next change takes effect, and its response is lost.
  void lose_next_response() { loses_response_ = true; }

  [[nodiscard]] std::map<std::string, std::string> contents();
  [[nodiscard]] std::size_t open_uploads();

  /// The next requests hang until they are cancelled.
  void stall(int requests) { stalls_ = requests; }

  /// A source that shows this bucket, and must not outlive it.
  std::unique_ptr<Source> source();

  [[nodiscard]] std::uint64_t requests() const { return requests_; }
  [[nodiscard]] std::uint64_t received_bytes() const { return received_bytes_; }
  [[nodiscard]] std::uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  class BucketSource;
  class BucketWriter;
  struct StoredObject {
    ObjectInfo info;
    std::shared_ptr<const std::string> bytes;
  };

  bool should_fail();
  Result<> begin_request(const Cancel& cancel);

  std::atomic<bool> denied_ = false;
  std::atomic<bool> loses_response_ = false;
  std::atomic<int> stalls_ = 0;
  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic<std::uint64_t> received_bytes_ = 0;
  std::atomic<std::uint64_t> sent_bytes_ = 0;

  Mutex mutex_;
  std::map<std::string, StoredObject> objects_ FL_GUARDED_BY(mutex_);
  std::map<std::pair<std::string, std::string>, std::map<unsigned, std::string>> uploads_
      FL_GUARDED_BY(mutex_);  // By key and ID.
  Watcher watcher_ FL_GUARDED_BY(mutex_);
  std::string denied_prefix_ FL_GUARDED_BY(mutex_);
  std::mt19937_64 random_ FL_GUARDED_BY(mutex_);
  double fault_share_ FL_GUARDED_BY(mutex_) = 0;
  std::uint64_t versions_ FL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
