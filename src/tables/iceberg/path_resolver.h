// Maps the paths that an Iceberg table records to where its files actually are.
#pragma once

#include "tables/plan/table_plan.h"

namespace feedline::table::iceberg {

/// The address of a location in S3, Cloud Storage or Azure, in any of Hadoop's spellings.
Result<SourceAddress> remote_address(std::string_view location);

/// A path without its scheme and its authority, and with no slash at either end.
std::string_view bare_path(std::string_view location);

/// A table that was copied is read at its present address, and its old address is never contacted.
class PathResolver {
 public:
  /// `recorded` is the location in the table's metadata.
  PathResolver(std::string_view recorded, SourceAddress present);

  /// A path outside the table's folder is accepted only if the table has not moved and the path has the
  /// table's scheme. In Azure, it must also be in the table's account.
  [[nodiscard]] Result<TableFile> resolve(std::string_view location) const;

 private:
  std::string recorded_;
  std::string azure_host_;
  SourceAddress present_;
  bool has_moved_;
};

}  // namespace feedline::table::iceberg
