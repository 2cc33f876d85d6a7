// The files of one workspace, which hold what the source doesn't have yet.

#pragma once

#include "os/disk_io.h"
#include "write/staging/staging_file.h"

namespace feedline::writing {

/// Thread-safe, and must outlive its blobs.
class StagingArea {
 public:
  enum class Purpose : std::uint8_t { bytes, journal };

  /// The space of each blob that nothing refers to, by its number.
  using Garbage = std::map<std::uint64_t, std::uint64_t>;

  /// `total` counts the space of all workspaces.
  StagingArea(std::string folder, std::atomic<std::uint64_t>& total, DiskIo& disk = system_disk_io())
      : folder_(std::move(folder)), total_bytes_(total), disk_(disk) {}
  StagingArea(StagingArea&&) = delete;
  ~StagingArea();

  DiskIo& disk() { return disk_; }

  /// Begins a recovery, and returns the journals that are there, the newest first.
  Result<std::vector<std::shared_ptr<StagingFile>>> begin_recovery();

  /// Only during a recovery. The blob needn't exist.
  std::shared_ptr<StagingFile> recover_file(std::uint64_t id);
  void end_recovery() { recovered_.clear(); }

  /// Only during a recovery. Links every blob into a folder of its own, which nothing ever removes, and
  /// returns that.
  Result<std::string> save_damaged_copy();

  Result<std::shared_ptr<StagingFile>> create(Purpose use);

  /// Makes the names of new blobs durable.
  Result<> sync_folder();

  Garbage take_garbage();

  /// The journal on disk must no longer refer to it.
  void remove(const Garbage& garbage);
  void add_garbage(Garbage garbage);

 private:
  friend class StagingFile;

  [[nodiscard]] std::string path_of(std::uint64_t id) const;

  const std::string folder_;
  std::atomic<std::uint64_t>& total_bytes_;
  DiskIo& disk_;
  std::atomic<std::uint64_t> last_id_ = 0;

  std::mutex mutex_;
  Garbage garbage_;  // Guarded by mutex_.
  std::map<std::uint64_t, std::shared_ptr<StagingFile>> recovered_;
};

}  // namespace feedline::writing
