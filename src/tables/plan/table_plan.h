// This folder has the plan of a table, and the access to the table's files through the cache. It doesn't
// depend on Arrow.
//
// A plan has everything that a member needs to decode any row of the table. It names each file with its
// version, and knows how many rows each row group contributes. So every row has its number before anything is
// decoded, and the decoded pieces are only a cache: a piece that is damaged, evicted or lost with its member
// is decoded again.
#pragma once

#include <span>

#include "base/units.h"
#include "cluster/placement/member.h"
#include "tables/request/table_request.h"

namespace feedline::table {

/// A plan that other members need has to fit one message.
inline constexpr std::uint64_t kMaxSharedPlanBytes = 100 * kMiB;

/// The key of a field's metadata that holds the unit of its INT96 timestamps. See int96.h.
inline constexpr std::string_view kInt96UnitKey = "feedline:int96-unit";

struct RowRange {
  std::uint64_t first = 0;
  std::uint64_t count = 0;

  [[nodiscard]] std::uint64_t end() const { return first + count; }

  /// One of `total` consecutive ranges, whose sizes differ by at most one.
  [[nodiscard]] RowRange shard(std::uint64_t index, std::uint64_t total) const;
  [[nodiscard]] RowRange intersect(RowRange other) const;
};

/// The values are stored in plans.
enum class FileFormat : std::uint8_t { parquet, json_lines, arrow_stream, arrow_file };

/// A part of a file of JSON Lines or Arrow that can be decoded by itself. It serves as a row group.
struct Segment {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  int first_batch = 0;
  std::uint64_t rows = 0;
  std::uint64_t decoded_bytes = 0;
};

/// A row group that contributes rows to the table.
struct RowGroup {
  int index = 0;
  std::uint64_t rows = 0;   ///< The rows that are neither deleted nor filtered out.
  std::uint64_t bytes = 0;  ///< An estimate of their size as Arrow data.
};

struct DataFile {
  TableFile file;
  std::string constants;  ///< PartitionValues in CBOR. Empty if the file has none.
  std::string deleted;    ///< A serialized RowBitmap. Empty if no row is deleted.
  std::vector<RowGroup> groups;
  FileFormat format = FileFormat::parquet;
  std::vector<Segment> segments;  ///< Empty for Parquet.
};

/// A range of rows that is decoded into one file of the disk cache. Its holder is the member that pins it.
struct Piece {
  RowRange rows;
  cluster::MemberId holder = 0;  ///< 0 outside a cluster.
};

struct TablePlan {
  std::string name;
  std::string source;  ///< As the user named it.
  TableAccess access;
  std::optional<std::int64_t> snapshot;
  std::string schema;  ///< In Arrow's IPC format. The columns that only the filter needs come last.
  int served_columns = 0;
  std::string filter;
  std::vector<DataFile> files;

  // `divide_into_pieces` sets the fields below.
  std::vector<Piece> pieces;
  bool is_portable = false;  ///< Members other than the holders can be expected to read its files.
  std::string version;       ///< Equal for the same rows in the same order.
  std::string id;            ///< Equal if the version, the name and the pieces are.

  [[nodiscard]] std::uint64_t rows() const { return pieces.empty() ? 0 : pieces.back().rows.end(); }
};

/// Gives each holder one contiguous range of rows, and cuts that range into pieces.
void divide_into_pieces(TablePlan& plan, std::span<const cluster::MemberId> holders);

std::string encode_plan(const TablePlan& plan);
Result<TablePlan> decode_plan(std::string_view bytes);

}  // namespace feedline::table
