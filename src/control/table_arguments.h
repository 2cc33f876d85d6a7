#pragma once

#include "tables/request/table_request.h"

namespace feedline {

struct TableArguments {
  std::string name;
  std::string source;
  std::vector<std::string> columns;
  std::string filter;
  std::optional<std::string> snapshot;
  std::optional<std::string> keep_for;
  std::optional<std::string> catalog;
  std::string warehouse;
};

/// All but the address and the caller.
Result<table::LoadRequest> parse_table_arguments(const TableArguments& arguments);

/// Spark's users know their tables by Hadoop's names for S3.
std::string without_hadoop_scheme(std::string_view text);

/// The time at which a pin of `--keep-for` ends.
Result<WallTime> parse_keep_for(const std::optional<std::string>& text);

}  // namespace feedline
