#include "tables/storage/table_context.h"

#include <sched.h>

#include "tables/iceberg/rest_catalog.h"
#include "view/inspect.h"

namespace feedline::table {
namespace {

/// A decoder holds a few pages of each column, and a batch.
constexpr std::uint64_t kBytesPerDecoder = 32 * kMiB;

std::uint64_t usable_processors() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                : std::thread::hardware_concurrency();
}

}  // namespace

TableContext::TableContext(Cache& cache, Duration retry_timeout, std::uint64_t memory)
    : cache_(cache),
      retry_timeout_(retry_timeout),
      decoders_(std::max(std::min(usable_processors(), memory / kBytesPerDecoder), 1UL)),
      free_decoders_(decoders_) {}

Result<std::shared_ptr<TableFiles>> TableContext::open_files(const TableAccess& access,
                                                             const Cancel& cancel) {
  return std::make_shared<TableFiles>(
      cache_, access.address,
      access.catalog.url.empty()
          ? access.caller
          : FL_TRY(iceberg::load_from_catalog(access.catalog, access.caller, cancel)).caller,
      retry_timeout_);
}

Result<bool> TableContext::is_single_object(const TableAccess& access, const Cancel& cancel) {
  return FL_TRY(inspect(access.address, access.caller, cache_.spools(), cancel)).single_object;
}

}  // namespace feedline::table
