// From the paths that a table records to where its files are.
#pragma once

#include "tables/plan/table_plan.h"

namespace feedline::table::iceberg {

/// The address of a location in S3, Cloud Storage or Azure, in any of Hadoop's spellings.
Result<SourceAddress> remote_address(std::string_view location);

/// A path without its scheme and its authority, and with no slash at either end.
std::string_view bare_path(std::string_view location);

/// A table that was copied is read from where it stands now, and its old address is never contacted.
class PathResolver {
 public:
  /// `recorded` is the table's own idea of its location.
  PathResolver(std::string_view recorded, SourceAddress present);

  /// A path outside the table's folder counts only if the table has not moved, and in its own kind of store.
  /// In Azure, it must also be in the table's account.
  [[nodiscard]] Result<TableFile> resolve(std::string_view location) const;

 private:
  std::string recorded_;
  std::string azure_host_;
  SourceAddress present_;
  bool has_moved_;
};

}  // namespace feedline::table::iceberg
