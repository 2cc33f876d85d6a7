// This folder holds written bytes on the local disk until the source has them. StagingArea is a workspace's
// folder of StagingFiles, and FileContent says which bytes of which staging file, or of the original object,
// make up a file.

#pragma once

#include "core/scheduler.h"
#include "os/disk_io.h"
#include "write/staging/staging_file.h"

namespace feedline::writing {

/// Thread-safe, and must outlive its staging files.
class StagingArea {
 public:
  enum class Purpose : std::uint8_t { bytes, journal };

  /// The disk space of each staging file that nothing refers to, by the file's ID.
  using Garbage = std::map<std::uint64_t, std::uint64_t>;

  /// Is asked to free about this many bytes of a full disk, and returns whether it has freed any.
  using FreeSpace = std::function<bool(std::uint64_t bytes)>;

  /// `total` counts the disk space of all workspaces, and `of_tenant` that of one tenant's.
  StagingArea(std::string folder, std::atomic<std::uint64_t>& total, DiskIo& disk = system_disk_io(),
              FreeSpace free_space = nullptr, std::atomic<std::uint64_t>* of_tenant = nullptr);
  StagingArea(StagingArea&&) = delete;
  ~StagingArea();

  /// If the disk is full, this tries again for as long as space can be freed.
  Result<> write(const Fd& file, std::string_view bytes, std::uint64_t offset);

  /// Returns the journal segments that are in the folder, the newest first.
  Result<std::vector<std::shared_ptr<StagingFile>>> begin_recovery();

  /// Only during a recovery. The file needn't exist on the disk.
  std::shared_ptr<StagingFile> recover_file(std::uint64_t id);
  void end_recovery() { recovered_.clear(); }

  /// Only during a recovery. Links every staging file into a new folder, which nothing ever removes, and
  /// returns that folder.
  Result<std::string> save_damaged_copy();

  Result<std::shared_ptr<StagingFile>> create(Purpose purpose);

  /// Makes the bytes of a staging file durable. Other fibers go on meanwhile.
  Result<> sync(const Fd& file);

  /// Makes the names of new staging files durable.
  Result<> sync_folder();

  // These two are hints to the kernel. They run in the background, since even starting a flush waits for a
  // busy disk, and are left out while the disk is far behind.

  void start_flush(const std::shared_ptr<StagingFile>& staged, std::uint64_t position, std::uint64_t length);

  /// Frees the pages of the range that have been flushed.
  void drop_page_cache(const std::shared_ptr<StagingFile>& staged, std::uint64_t position,
                       std::uint64_t length);

  Garbage take_garbage();

  /// The journal on disk must no longer refer to these files.
  void remove(const Garbage& garbage);
  void add_garbage(Garbage garbage);

 private:
  friend class StagingFile;

  void count(std::uint64_t added, std::uint64_t removed);
  [[nodiscard]] std::string path_of(std::uint64_t id) const;
  Result<> with_free_space(std::uint64_t bytes, const std::function<Result<>()>& attempt);
  void run_in_background(std::weak_ptr<StagingFile> staged, std::function<void(const Fd&)> call);

  const std::string folder_;
  std::atomic<std::uint64_t>& total_bytes_;
  std::atomic<std::uint64_t>* const tenant_bytes_;
  DiskIo& disk_;
  const FreeSpace free_space_;
  std::atomic<std::uint64_t> last_id_ = 0;

  Mutex mutex_;
  Garbage garbage_ FL_GUARDED_BY(mutex_);
  std::map<std::uint64_t, std::shared_ptr<StagingFile>> recovered_;
  Scheduler background_;
};

}  // namespace feedline::writing
