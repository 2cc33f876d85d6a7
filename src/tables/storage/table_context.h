#pragma once

#include "tables/plan/table_files.h"

namespace feedline::table {

/// What all of a machine's tables share. Thread-safe, and must outlive them.
class TableContext {
 public:
  TableContext(Cache& cache, Duration retry_timeout, std::uint64_t memory);

  /// How many row groups are decoded at once: one for each processor, as far as the memory goes.
  [[nodiscard]] std::size_t decoders() const { return decoders_; }

  /// Waits for one of them. Null if it is cancelled.
  MemoryBudget::Allocation acquire_decoder(const Cancel& cancel) { return free_decoders_.acquire(1, cancel); }

  /// Asks the catalog for credentials, if there is one.
  Result<std::shared_ptr<TableFiles>> open_files(const TableAccess& access, const Cancel& cancel);

  Cache& cache() { return cache_; }
  [[nodiscard]] Duration retry_timeout() const { return retry_timeout_; }

 private:
  Cache& cache_;
  const Duration retry_timeout_;
  const std::size_t decoders_;
  MemoryBudget free_decoders_;
};

}  // namespace feedline::table
