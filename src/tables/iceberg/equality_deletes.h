#pragma once

#include <unordered_map>

#include "base/mutex.h"
#include "tables/encodings/row_bitmap.h"
#include "tables/iceberg/iceberg_manifests.h"

namespace feedline::table::iceberg {

/// The keys of a snapshot's equality deletes, in memory. Thread-safe, but every `add` must finish before the
/// first `find_in`.
class EqualityDeletes {
 public:
  EqualityDeletes(TableFiles& files, const TableMetadata& metadata, const Cancel& cancel)
      : files_(files), metadata_(metadata), cancel_(cancel) {}

  Result<> add(const ContentFile& deletes);

  /// Adds to `deleted` the rows of a data file whose keys are deleted. It reads the key columns only if some
  /// deletes apply to the file. It takes no lock, since the keys no longer change.
  Result<> find_in(const ContentFile& data, RowBitmap& deleted) const FL_NO_THREAD_SAFETY_ANALYSIS;

 private:
  /// The deleted keys of one partition that compare the same columns.
  struct DeletedKeys {
    std::unordered_map<std::string, std::int64_t> latest;  // Each key's highest sequence number.
    std::int64_t latest_of_all = 0;
  };

  using KeyVisitor = std::function<Result<>(const std::string& key, std::uint64_t position)>;
  Result<> for_each_key(const DataFile& data, const std::vector<int>& ids, const KeyVisitor& visit) const;

  TableFiles& files_;
  const TableMetadata& metadata_;
  const Cancel& cancel_;

  Mutex mutex_;
  std::map<std::string, std::map<std::vector<int>, DeletedKeys>> partitions_ FL_GUARDED_BY(mutex_);
  std::uint64_t bytes_ FL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline::table::iceberg
