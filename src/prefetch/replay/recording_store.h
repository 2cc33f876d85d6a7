#pragma once

#include <atomic>

#include "base/cancel.h"
#include "base/mutex.h"
#include "prefetch/replay/recording.h"
#include "sources/address/caller.h"

namespace feedline::replay {

/// Names the recordings of one folder of a source, as one principal has made them. Like a listing, a
/// recording is never given to another principal.
struct RecordingKey {
  static RecordingKey of(const SourceIdentity& identity, std::string_view folder);

  std::string origin;
  std::string name;  ///< Hexadecimal digits.
};

/// The other members of a cluster, which hold recordings for each other. Thread-safe.
class RecordingPeers {
 public:
  virtual ~RecordingPeers() = default;

  /// The encoded recordings of each member that has some.
  virtual std::vector<std::string> get(const RecordingKey& key, const Cancel& cancel) = 0;
  virtual void put(const RecordingKey& key, const std::string& encoded, const Cancel& cancel) = 0;
};

/// The recordings of this machine, in a file for each key. They are only hints, so a failure is ignored.
/// Thread-safe.
class RecordingStore {
 public:
  static constexpr std::size_t kMaxFiles = 256;

  /// Beyond kMaxFiles or `max_bytes`, the files that changed longest ago are deleted.
  RecordingStore(std::string folder, std::uint64_t max_bytes);

  /// Call it before the first use.
  void set_peers(RecordingPeers* peers) { peers_ = peers; }

  Recordings load(const std::string& name);

  /// Returns whether anything has changed.
  bool add(const std::string& name, Recordings added);

  /// Like `load`, after adding what the cluster has.
  Recordings load_shared(const RecordingKey& key, const Cancel& cancel);

  /// Gives the cluster this machine's recordings.
  void share(const RecordingKey& key, const Cancel& cancel);

  [[nodiscard]] std::uint64_t disk_bytes() const { return disk_bytes_; }

 private:
  /// Empty for a name that no key has.
  [[nodiscard]] std::string path_of(const std::string& name) const;
  void keep_within_limits();

  const std::string folder_;
  const std::uint64_t max_bytes_;
  RecordingPeers* peers_ = nullptr;
  std::atomic<std::uint64_t> disk_bytes_ = 0;
  Mutex change_mutex_;
};

/// The files that the recordings read, each once, in the order of the reads.
std::vector<std::string> files_read_in(const Recordings& recordings);

}  // namespace feedline::replay
