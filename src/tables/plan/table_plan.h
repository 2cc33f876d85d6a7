// All that is needed to make any row of a table again, on any member.
//
// A plan names each file with its version, and knows how many rows each row group keeps. So every row has its
// number before anything is decoded, and the decoded pieces are only a cache: one that is damaged, evicted or
// lost with its member is a miss.
#pragma once

#include <span>

#include "base/units.h"
#include "cluster/placement/member.h"
#include "tables/request/table_request.h"

namespace feedline::table {

inline constexpr std::size_t kMaxFiles = 200'000;

/// A plan has to fit one message between members.
inline constexpr std::uint64_t kMaxPlanBytes = 100 * kMiB;

/// The key of a field's metadata that holds the unit of its INT96 timestamps. See int96.h.
inline constexpr std::string_view kInt96UnitKey = "feedline:int96-unit";

struct RowRange {
  std::uint64_t first = 0;
  std::uint64_t count = 0;

  [[nodiscard]] std::uint64_t end() const { return first + count; }

  /// One of `total` stretches, whose sizes differ by one at most.
  [[nodiscard]] RowRange shard(std::uint64_t index, std::uint64_t total) const;
  [[nodiscard]] RowRange intersect(RowRange other) const;
};

struct RowGroup {
  int index = 0;
  std::uint64_t rows = 0;   ///< Those that are neither deleted nor filtered out.
  std::uint64_t bytes = 0;  ///< An estimate of what they take as Arrow.
};

struct DataFile {
  TableFile file;
  std::string constants;  ///< Its partition's values, as conform.h's Constants in CBOR. Empty if it has none.
  std::string deleted;    ///< Serialized Positions. Empty if there are none.
  std::vector<RowGroup> groups;
};

/// Rows that are decoded into one file of the store.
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

  // `divide` sets these.
  std::vector<Piece> pieces;
  bool is_portable = false;  ///< Members other than the holders can be expected to read its files.
  std::string version;       ///< Equal for the same rows in the same order.
  std::string id;            ///< Equal if the name and the pieces are the same too.

  [[nodiscard]] std::uint64_t rows() const { return pieces.empty() ? 0 : pieces.back().rows.end(); }
};

/// Gives each holder one stretch of the rows, and cuts that into pieces.
void divide_into_pieces(TablePlan& plan, std::span<const cluster::MemberId> holders);

std::string encode_plan(const TablePlan& plan);
Result<TablePlan> decode_plan(std::string_view bytes);

}  // namespace feedline::table
