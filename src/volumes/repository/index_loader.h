#pragma once

#include "base/lru.h"
#include "base/mutex.h"
#include "volumes/repository/open_version.h"

namespace feedline::volume {

/// Opens indexes, and downloads them if necessary. An index is checked unless this worker has done so since
/// its file last changed. Thread-safe.
class IndexLoader {
 public:
  /// `local` is either `primary`, or the copy into which a missing or damaged index is downloaded.
  Result<IndexPtr> open(const VolumeStorage& primary, const VolumeStorage& local,
                        const VersionRecord& version, const Cancel& cancel);

 private:
  Result<IndexPtr> open_checked(const std::string& path, const VersionRecord& version);
  Result<IndexPtr> fetch(const VolumeStorage& primary, const VolumeStorage& local,
                         const VersionRecord& version, Repository::ReadFrom from, const Cancel& cancel);

  Mutex mutex_;
  Lru<bool> checked_ FL_GUARDED_BY(mutex_){4096};  // By the digest and the state of the file.
};

}  // namespace feedline::volume
