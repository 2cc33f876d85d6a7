#include "tables/service/table_messages.h"

#include "tables/request/table_request_fields.h"

namespace feedline::table {

// NOLINTBEGIN(misc-use-internal-linkage)
FL_FIELDS(ProbeFile, access, file)
FL_FIELDS(PutPlan, plan)
FL_FIELDS(GetPlan, id)
FL_FIELDS(DecodePieces, job, id, pinned_until)
FL_FIELDS(EndDecodeJob, job)
FL_FIELDS(CheckPieces, id, access)
FL_FIELDS(TableResponse, rows, bytes, is_done, error)
// NOLINTEND(misc-use-internal-linkage)

namespace {

/// The names on the wire, in the order of TableMessage's alternatives.
constexpr std::array<std::string_view, std::variant_size_v<TableMessage>> kTableMessageNames{
    "probe", "put-plan", "get-plan", "build", "end-build", "outcome", "check-pieces"};

}  // namespace

std::string encode_table_message(const TableMessage& message) {
  return encode_named(message, kTableMessageNames);
}

Result<TableMessage> decode_table_message(std::string_view bytes) {
  return decode_named<TableMessage>(bytes, kTableMessageNames);
}

}  // namespace feedline::table
