// This folder has the types with which a command asks for a table and gets the result, and the parser of
// `--filter`. The command line links it, so it depends on neither Arrow nor the cache.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "sources/address/caller.h"

namespace feedline::table {

/// A table in an Iceberg REST catalog.
struct CatalogTable {
  std::string url;  ///< Empty if the table is not in a REST catalog.
  std::string warehouse;
  std::string name;  ///< NAMESPACE.TABLE
};

/// Where a table's files are, and the credentials to read them. It holds secrets.
struct TableAccess {
  SourceAddress address;  ///< With a REST catalog, this is known only after the catalog has responded.
  Caller caller;
  CatalogTable catalog;

  [[nodiscard]] std::string text() const { return catalog.url.empty() ? address.text() : catalog.name; }
};

struct LoadRequest {
  std::string name;
  TableAccess access;
  std::vector<std::string> columns;  ///< Empty for all columns.
  std::string filter;
  std::optional<std::int64_t> snapshot;
  WallTime pinned_until = WallTime::max();
};

/// Describes the loaded version that a table's name refers to. It holds no secret.
struct TableSummary {
  std::string name;
  std::string plan;
  std::string version;
  std::string source;
  std::vector<std::string> columns;
  std::string filter;
  std::optional<std::int64_t> snapshot;
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  std::uint64_t members = 1;
  WallTime pinned_until;
};

struct LoadResult {
  TableSummary summary;
  std::vector<std::string> left_out;  ///< Why some members hold no rows, or were not told of the table.
  std::vector<std::string> notes;     ///< Lines for the user, on what was skipped or inferred.
};

/// The bytes are an estimate, which is 0 until the plan is made.
struct LoadProgress {
  std::atomic<std::uint64_t> files = 0;
  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> done_bytes = 0;
};

/// The prefix of table names among the cluster's replicated names, which also include the named sources.
inline constexpr std::string_view kReplicatedNamePrefix = "table/";

/// A file of a table. It has the same scheme as the table's address.
struct TableFile {
  std::string bucket;
  std::string key;
  std::string version;
  std::uint64_t size = 0;
};

}  // namespace feedline::table
