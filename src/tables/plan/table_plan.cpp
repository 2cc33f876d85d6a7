#include "tables/plan/table_plan.h"

#include <array>

#include "base/packing.h"
#include "crypto/digest.h"
#include "tables/request/table_request_fields.h"

namespace feedline::table {

// NOLINTBEGIN(misc-use-internal-linkage)
FL_FIELDS(RowRange, first, count)
FL_FIELDS(RowGroup, index, rows, bytes)
FL_FIELDS(Segment, offset, length, first_batch, rows, decoded_bytes)
FL_FIELDS(DataFile, file, constants, deleted, groups, format, segments)
FL_FIELDS(Piece, rows, holder)
FL_FIELDS(TablePlan, name, source, access, snapshot, schema, served_columns, filter, files, pieces,
          is_portable, version, id)
// NOLINTEND(misc-use-internal-linkage)

namespace {

/// A trade-off: a reader that misses waits for a whole piece, and each piece costs a file and a mapping. A
/// piece ends at the end of a row group where possible, since a row group is always decoded from its start.
constexpr std::uint64_t kPieceBytes = 32 * kMiB;

constexpr std::size_t kIdBytes = 12;
constexpr std::array<std::string_view, 1> kPlanFormat{"table-plan-1"};

/// For a plan that reads INT96 in microseconds. A member that knows only the first format would decode wrong
/// values from it, and so has to refuse it.
constexpr std::array<std::string_view, 1> kInt96PlanFormat{"table-plan-2"};

/// For a plan whose files are not Parquet, for the same reason.
constexpr std::array<std::string_view, 1> kSegmentedPlanFormat{"table-plan-3"};

std::string version_of(const TablePlan& plan) {
  Digest digest(Digest::Algorithm::sha256);
  const auto add = [&](std::string_view text) { digest.add(pack(text.size())).add(text); };
  add(plan.schema);
  add(plan.filter);
  add(pack(plan.served_columns));
  for (const DataFile& data : plan.files) {
    std::ranges::for_each(std::array{data.file.bucket, data.file.key, data.file.version, data.constants},
                          add);
    add(data.deleted);
    // The rows that a filter keeps also depend on which statistics the planner trusted.
    for (const RowGroup& group : plan.filter.empty() ? std::span<const RowGroup>() : data.groups) {
      digest.add(pack(group.index, group.rows));
    }
  }
  return to_hex(digest.finish().substr(0, kIdBytes));
}

}  // namespace

RowRange RowRange::shard(std::uint64_t index, std::uint64_t total) const {
  return {.first = first + (index * (count / total)) + std::min(index, count % total),
          .count = (count / total) + (index < count % total ? 1 : 0)};
}

RowRange RowRange::intersect(RowRange other) const {
  const std::uint64_t start = std::max(first, other.first);
  return {.first = start, .count = std::max(start, std::min(end(), other.end())) - start};
}

void divide_into_pieces(TablePlan& plan, std::span<const cluster::MemberId> holders) {
  std::vector<std::uint64_t> cuts;
  RowRange all;
  std::uint64_t bytes = 0;
  for (const DataFile& data : plan.files) {
    for (const RowGroup& group : data.groups) {
      if (bytes >= kPieceBytes) {
        cuts.push_back(all.count);
        bytes = 0;
      }
      all.count += group.rows;
      bytes += group.bytes;
    }
  }
  cuts.push_back(all.count);

  plan.pieces.clear();
  plan.version = version_of(plan);
  Digest digest(Digest::Algorithm::sha256);
  digest.add(plan.version).add(plan.name);
  for (std::size_t index = 0; index < holders.size(); ++index) {
    const RowRange share = all.shard(index, holders.size());
    for (std::uint64_t first = share.first; first < share.end(); first = plan.rows()) {
      const std::uint64_t end = std::min(*std::ranges::upper_bound(cuts, first), share.end());
      plan.pieces.push_back({.rows = {.first = first, .count = end - first}, .holder = holders[index]});
      digest.add(bytes_of(plan.pieces.back()));
    }
  }
  plan.id = to_hex(digest.finish().substr(0, kIdBytes));
}

std::string encode_plan(const TablePlan& plan) {
  const bool is_parquet = plan.files.empty() || plan.files.front().format == FileFormat::parquet;
  return encode_named(std::variant<TablePlan>(plan), !is_parquet ? kSegmentedPlanFormat
                                                     : plan.schema.contains(kInt96UnitKey) ? kInt96PlanFormat
                                                                                           : kPlanFormat);
}

Result<TablePlan> decode_plan(std::string_view bytes) {
  Result<std::variant<TablePlan>> plan = decode_named<std::variant<TablePlan>>(bytes, kPlanFormat);
  for (const auto& later : {kInt96PlanFormat, kSegmentedPlanFormat}) {
    if (failed_as(plan, ErrorKind::not_found)) {
      plan = decode_named<std::variant<TablePlan>>(bytes, later);
    }
  }
  return std::get<TablePlan>(FL_TRY(std::move(plan)));
}

}  // namespace feedline::table
