#include "tables/storage/table_context.h"

#include "tables/iceberg/rest_catalog.h"
#include "view/inspect.h"

namespace feedline::table {
namespace {

/// A decoder holds a few pages of each column, and a batch.
constexpr std::uint64_t kBytesPerDecoder = 32 * kMiB;

/// The rest of the memory is for the fetches that feed the decoders.
constexpr std::uint64_t kDecodePoolShare = 3;

/// A plan is in memory several times over while it is encoded.
constexpr std::uint64_t kPlanShare = 5;

}  // namespace

TableContext::TableContext(Cache& cache, Duration retry_timeout, std::uint64_t memory)
    : cache_(cache),
      retry_timeout_(retry_timeout),
      decoders_(std::max(std::min<std::uint64_t>(cache.limits().cores, memory / kBytesPerDecoder), 1UL)),
      max_plan_bytes_(std::max(memory / kPlanShare, kMaxSharedPlanBytes)),
      free_decoders_(decoders_),
      decode_pool_(cache.disk_cache(), memory / kDecodePoolShare) {}

Result<std::shared_ptr<TableFiles>> TableContext::open_files(const TableAccess& access,
                                                             const Cancel& cancel) {
  return std::make_shared<TableFiles>(
      cache_, Decoders{.free_slots = free_decoders_, .memory = decode_pool_}, access.address,
      access.catalog.url.empty()
          ? access.caller
          : FL_TRY(iceberg::load_from_catalog(access.catalog, access.caller, cancel)).caller,
      retry_timeout_);
}

Result<bool> TableContext::is_single_object(const TableAccess& access, const Cancel& cancel) {
  return FL_TRY(inspect(access.address, access.caller, cache_.source_state(), cancel)).single_object;
}

}  // namespace feedline::table
