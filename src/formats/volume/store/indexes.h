#pragma once

#include "base/lru.h"
#include "base/mutex.h"
#include "formats/volume/store/edition.h"

namespace feedline::volume {

/// Opens indexes, and checks each unless this worker has done so since its file last changed. Thread-safe.
class Indexes {
 public:
  using Handle = std::shared_ptr<const Index>;

  /// `local` is `home`, or the copy into which a missing or damaged index is fetched.
  Result<Handle> open(const Shelf& home, const Shelf& local, const Version& version, const Cancel& cancel);

 private:
  Result<Handle> open_checked(const std::string& path, const Version& version);
  Result<Handle> check(Fd file, const Version& version);
  Result<Handle> fetch(const Shelf& home, const Shelf& local, const Version& version, Depot::Via via,
                       const Cancel& cancel);

  Mutex mutex_;
  Lru<bool> checked_{4096};  // Guarded by mutex_. By the digest and the state of the file.
};

}  // namespace feedline::volume
