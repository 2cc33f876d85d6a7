#pragma once

#include <map>

#include "base/mutex.h"
#include "tables/plan/table_plan.h"
#include "view/view.h"

namespace arrow {
class MemoryPool;
}

namespace feedline::table {

/// The last component of a path: "a/b" gives "b", and "a/b/" gives "b/".
inline std::string_view last_component(std::string_view path) {
  return path.substr(parent_prefix(path).size());
}

/// What all of a machine's decoders share.
struct Decoders {
  MemoryBudget& free_slots;
  arrow::MemoryPool& memory;
};

/// Lists and reads a table's files through the cache. Automatic prefetch is off, so columns and row groups
/// that are skipped are never fetched. Thread-safe.
class TableFiles {
 public:
  TableFiles(Cache& cache, Decoders decoders, SourceAddress address, Caller caller, Duration retry_timeout);

  [[nodiscard]] const SourceAddress& address() const { return address_; }

  /// Waits for a free decoder. Returns null if cancelled.
  MemoryBudget::Allocation acquire_decoder(const Cancel& cancel) {
    return decoders_.free_slots.acquire(1, cancel);
  }
  [[nodiscard]] arrow::MemoryPool* memory_pool() const { return &decoders_.memory; }

  /// The most files that a table may have. It follows `--memory`.
  [[nodiscard]] std::size_t max_files() const;
  [[nodiscard]] std::unexpected<Error> too_many_files() const;

  /// How many files are opened or inspected at once. Each costs a round trip, and the parsing of a footer.
  [[nodiscard]] std::size_t max_concurrent_files() const;

  /// A file in the bucket of the table's address, without its version.
  [[nodiscard]] TableFile file_at(std::string key) const { return {address_.bucket, std::move(key)}; }

  /// The file's address, for error messages.
  [[nodiscard]] std::string name_of(const TableFile& file) const;

  // These three work in the bucket of the table's address. `walk` reports a symbolic link with kLinkSuffix
  // appended to its key.
  Result<std::vector<ListingEntry>> list(const std::string& folder, const Cancel& cancel);
  Result<> walk(const std::function<Result<>(TableFile file)>& visit, const Cancel& cancel);

  /// The keys of the first few files in a folder. It costs about one request, however large the folder is.
  Result<std::vector<std::string>> first_keys(const std::string& prefix, const Cancel& cancel);

  /// Finds the version and the size of a file. Its errors, and those of `read_whole`, name the file.
  Result<TableFile> stat(TableFile file, const Cancel& cancel);
  Result<std::string> read_whole(const TableFile& unversioned, const Cancel& cancel);

  /// Fails unless the file covers the whole range.
  Result<> read(const TableFile& file, std::uint64_t offset, std::span<char> out, const Cancel& cancel);

  /// Fetches the ranges into the cache, if there is room. Errors are ignored, since the read that follows
  /// reports them.
  void prefetch(const TableFile& file, std::span<const ByteRange> ranges, const Cancel& cancel);

 private:
  Result<View*> view_of(const std::string& bucket, const Cancel& cancel);

  Cache& cache_;
  const Decoders decoders_;
  const SourceAddress address_;
  const Caller caller_;
  const Duration retry_timeout_;

  Mutex mutex_;
  std::map<std::string, std::shared_ptr<View>> views_ FL_GUARDED_BY(mutex_);  // By bucket.
};

}  // namespace feedline::table
