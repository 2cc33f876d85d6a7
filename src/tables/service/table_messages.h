// What members say to each other about tables. It travels as a cluster's TableCall, by the same rules.
#pragma once

#include <variant>

#include "tables/plan/table_plan.h"

namespace feedline::table {

/// Whether the member can read this very file.
struct ProbeFile {
  TableAccess access;
  TableFile file;
};

struct PutPlan {
  std::string plan;
};

/// Answered by PutPlan.
struct GetPlan {
  std::string id;
};

/// The member is to decode its pieces of a plan. It does for as long as this is repeated.
struct DecodePieces {
  std::string job;
  std::string id;
  WallTime pinned_until;
};

struct EndDecodeJob {
  std::string job;
};

/// The answer to all but GetPlan.
struct TableResponse {
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  bool is_done = true;
  std::optional<Error> error;
};

using TableMessage = std::variant<ProbeFile, PutPlan, GetPlan, DecodePieces, EndDecodeJob, TableResponse>;

std::string encode_table_message(const TableMessage& message);
Result<TableMessage> decode_table_message(std::string_view bytes);

}  // namespace feedline::table
