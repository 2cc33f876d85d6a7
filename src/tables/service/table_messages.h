// The messages that members exchange about tables. Each is encoded into the cluster's message for table
// calls, and follows the same rules of compatibility.
#pragma once

#include <variant>

#include "tables/plan/table_plan.h"

namespace feedline::table {

/// Asks whether the member can read this file, at this version.
struct ProbeFile {
  TableAccess access;
  TableFile file;
};

struct PutPlan {
  std::string plan;
};

/// The response is a PutPlan.
struct GetPlan {
  std::string id;
};

/// Tells the member to decode its pieces of a plan. The member continues as long as this request is repeated.
struct DecodePieces {
  std::string job;
  std::string id;
  WallTime pinned_until;
};

struct EndDecodeJob {
  std::string job;
};

/// Gives the member a plan's current credentials, and asks whether it can serve its pieces.
struct CheckPieces {
  std::string id;
  TableAccess access;
};

/// The response to every request except GetPlan.
struct TableResponse {
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  bool is_done = true;
  std::optional<Error> error;
};

using TableMessage =
    std::variant<ProbeFile, PutPlan, GetPlan, DecodePieces, EndDecodeJob, TableResponse, CheckPieces>;

std::string encode_table_message(const TableMessage& message);
Result<TableMessage> decode_table_message(std::string_view bytes);

}  // namespace feedline::table
