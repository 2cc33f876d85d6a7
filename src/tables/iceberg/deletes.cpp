#include "tables/iceberg/deletes.h"

#include <arrow/api.h>

#include "base/mutex.h"
#include "tables/columns/field_metadata.h"
#include "tables/encodings/row_bitmap.h"
#include "tables/iceberg/equality_deletes.h"
#include "tables/parquet/parquet_file.h"

namespace feedline::table::iceberg {
namespace {

constexpr std::uint64_t kMaxVectorBytes = 256 * kMiB;

/// Lower than `max_concurrent_files`, because a delete file is decoded and not only opened.
constexpr std::size_t kMaxConcurrentDeleteFiles = 8;

Schema position_schema() {
  const auto column = [](const char* name, const Type& type, const char* id) {
    return arrow::field(name, type, false,
                        arrow::key_value_metadata({std::string(kIdKey), std::string(kNamesKey)},
                                                  {id, Json::array({name}).dump()}));
  };
  return arrow::schema(
      {column("file_path", arrow::utf8(), "2147483546"), column("pos", arrow::int64(), "2147483545")});
}

/// The deleted rows of each data file. Thread-safe.
class DeletedRows {
 public:
  DeletedRows(TableFiles& files, std::vector<ContentFile>& data, const Cancel& cancel)
      : files_(files), cancel_(cancel) {
    for (ContentFile& content : data) {
      targets_[content.path].content = &content;
      auto& oldest = oldest_sequences_.try_emplace(content.partition, content.sequence).first->second;
      oldest = std::min(oldest, content.sequence);
    }
    has_repeated_path_ = targets_.size() != data.size();
  }

  /// Whether the delete file may apply to a data file that the filter has not ruled out. It takes no
  /// lock, since the set of paths never changes.
  [[nodiscard]] bool applies_to_any_file(const ContentFile& deletes) const FL_NO_THREAD_SAFETY_ANALYSIS {
    if (!deletes.referenced.empty()) {
      return targets_.contains(deletes.referenced);
    }
    const auto oldest = oldest_sequences_.find(deletes.partition);
    return deletes.partition.empty() ||
           (oldest != oldest_sequences_.end() && oldest->second <= deletes.sequence);
  }

  Result<> add_deletion_vector(const ContentFile& deletes) {
    const TableFile file = FL_TRY(files_.stat(deletes.data.file, cancel_));
    if (deletes.referenced.empty() || deletes.vector.length > kMaxVectorBytes) {
      return fail(ErrorKind::failed, "{}: a deletion vector names no file, or is larger than {}",
                  files_.name_of(file), format_size(kMaxVectorBytes));
    }
    std::string blob(deletes.vector.length, '\0');
    RowBitmap positions = FL_TRY(files_.read(file, deletes.vector.offset, blob, cancel_)
                                     .and_then([&] { return RowBitmap::parse_deletion_vector(blob); })
                                     .transform_error(with_context(files_.name_of(file))));
    const MutexLock lock(mutex_);
    DataFileDeletes& target = targets_.at(deletes.referenced);
    if (target.content->sequence > deletes.sequence) {
      return {};
    }
    if (std::exchange(target.has_vector, true)) {
      return fail(ErrorKind::failed, "{} has two deletion vectors",
                  files_.name_of(target.content->data.file));
    }
    target.deleted = std::move(positions);
    return {};
  }

  /// A deletion vector supersedes all position deletes for its data file.
  Result<> add_position_deletes(const ContentFile& deletes) {
    const DataFile data{.file = FL_TRY(files_.stat(deletes.data.file, cancel_))};
    return FL_TRY(ParquetFile::open(files_, data, cancel_))
        .scan_all(position_schema(), [&](const Batch& batch, RowRange) {
          const arrow::StringArray paths(batch->column_data(0));
          const arrow::Int64Array positions(batch->column_data(1));
          const MutexLock lock(mutex_);
          auto target = targets_.end();
          for (std::int64_t row = 0; row < paths.length(); ++row) {
            if (row == 0 || paths.GetView(row) != paths.GetView(row - 1)) {
              target = targets_.find(bare_path(paths.GetView(row)));
            }
            if (target != targets_.end() && !target->second.has_vector &&
                target->second.content->sequence <= deletes.sequence) {
              target->second.deleted.add(positions.Value(row));
            }
          }
          return Result<bool>(true);
        });
  }

  /// Call this once for each data file, after all deletes have been added. It takes no lock, since each
  /// call then has its file's entry to itself.
  Result<> finish(ContentFile& content,
                  const EqualityDeletes& equality_deletes) FL_NO_THREAD_SAFETY_ANALYSIS {
    RowBitmap& deleted = targets_.at(content.path).deleted;
    FL_TRY(equality_deletes.find_in(content, deleted));
    content.data.deleted = deleted.serialize();
    return {};
  }

  [[nodiscard]] bool has_repeated_path() const { return has_repeated_path_; }

 private:
  struct DataFileDeletes {
    const ContentFile* content = nullptr;
    RowBitmap deleted;
    bool has_vector = false;
  };

  TableFiles& files_;
  const Cancel& cancel_;
  std::map<std::string, std::int64_t> oldest_sequences_;  // The lowest sequence number of each partition.
  bool has_repeated_path_ = false;

  Mutex mutex_;
  std::map<std::string, DataFileDeletes, std::less<>> targets_ FL_GUARDED_BY(mutex_);  // By path.
};

}  // namespace

Result<> apply_deletes(TableFiles& files, const TableMetadata& metadata, std::vector<ContentFile>& data,
                       const std::vector<ContentFile>& deletes, const Cancel& cancel) {
  DeletedRows deleted_rows(files, data, cancel);
  if (deleted_rows.has_repeated_path()) {
    return fail(ErrorKind::failed, "its manifests name a file twice");
  }
  EqualityDeletes equality_deletes(files, metadata, cancel);
  FL_TRY(parallel_for(deletes.size(), kMaxConcurrentDeleteFiles, [&](std::size_t index) -> Result<> {
    const ContentFile& file = deletes[index];
    if (!deleted_rows.applies_to_any_file(file)) {
      return {};
    }
    if (file.role == ContentFile::Role::equality_deletes) {
      return equality_deletes.add(file);
    }
    return file.role == ContentFile::Role::deletion_vector ? deleted_rows.add_deletion_vector(file)
                                                           : deleted_rows.add_position_deletes(file);
  }));
  return parallel_for(data.size(), kMaxConcurrentDeleteFiles,
                      [&](std::size_t index) { return deleted_rows.finish(data[index], equality_deletes); });
}

}  // namespace feedline::table::iceberg
