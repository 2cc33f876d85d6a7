// What the command line knows of tables.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "sources/address/caller.h"

namespace feedline::table {

/// A table in an Iceberg REST catalog.
struct CatalogTable {
  std::string url;  ///< Empty if the table is in none.
  std::string warehouse;
  std::string name;  ///< NAMESPACE.TABLE
};

/// Where a table's files are, and with what they are read. It holds secrets.
struct TableAccess {
  SourceAddress address;  ///< With a catalog, it is known only once that has been asked.
  Caller caller;
  CatalogTable catalog;

  [[nodiscard]] std::string text() const { return catalog.url.empty() ? address.text() : catalog.name; }
};

struct LoadRequest {
  std::string name;
  TableAccess access;
  std::vector<std::string> columns;  ///< None stands for all.
  std::string filter;
  std::optional<std::int64_t> snapshot;
  WallTime pinned_until = WallTime::max();
};

/// What a name stands for. It holds no secret.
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
  std::vector<std::string> left_out;  ///< Why members hold none of it, or have not heard of it.
  std::vector<std::string> notes;     ///< Lines for the user, on what was skipped or inferred.
};

/// The bytes are an estimate, which is 0 until the plan is made.
struct LoadProgress {
  std::atomic<std::uint64_t> files = 0;
  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> done_bytes = 0;
};

/// A table's name follows it in a cluster's registry, where the named sources are too.
inline constexpr std::string_view kReplicatedNamePrefix = "table/";

/// An object in the kind of store that the table's own address has.
struct TableFile {
  std::string bucket;
  std::string key;
  std::string version;
  std::uint64_t size = 0;
};

}  // namespace feedline::table
