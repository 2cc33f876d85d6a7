#pragma once

#include "tables/plan/table_files.h"
#include "tables/readers/decode_pool.h"

namespace feedline::table {

/// What all of a machine's tables share: access to the cache, and the limit on concurrent decoding.
/// Thread-safe, and must outlive the tables.
class TableContext {
 public:
  TableContext(Cache& cache, Duration retry_timeout, std::uint64_t memory);

  /// How many row groups are decoded at once: one for each processor, as far as memory allows.
  [[nodiscard]] std::size_t decoders() const { return decoders_; }

  /// The largest plan that stays on this machine. It follows `--memory`.
  [[nodiscard]] std::uint64_t max_plan_bytes() const { return max_plan_bytes_; }

  /// If the table is in a REST catalog, this first asks the catalog for credentials.
  Result<std::shared_ptr<TableFiles>> open_files(const TableAccess& access, const Cancel& cancel);

  /// Also checks that the caller can see what is at the address.
  Result<bool> is_single_object(const TableAccess& access, const Cancel& cancel);

  DiskCache& disk_cache() { return cache_.disk_cache(); }

  /// Writes out the cache's index, so that the pieces and their pins survive a crash.
  void flush_cache() { cache_.flush(); }

 private:
  Cache& cache_;
  const Duration retry_timeout_;
  const std::size_t decoders_;
  const std::uint64_t max_plan_bytes_;
  MemoryBudget free_decoders_;
  DecodePool decode_pool_;
};

}  // namespace feedline::table
