#include "frontends/flight/tickets.h"

#include <algorithm>

#include "base/packing.h"

namespace feedline::flight {
namespace {

constexpr std::string_view kTicketContext = "flight ticket";
constexpr char kRangeTicketTag = 'T';
constexpr char kPickTicketTag = 'P';

struct PickHeader {
  std::uint32_t ticket_bytes;
  std::uint32_t columns;
  std::uint32_t rows;
};

std::unexpected<Error> bad_ticket() {
  return fail(ErrorKind::usage, "the ticket is not one that GetFlightInfo has given");
}

}  // namespace

std::string TicketCodec::encode(const std::string& plan, table::RowRange rows) const {
  return kRangeTicketTag + cipher_.encrypt(kTicketContext, pack(rows) + plan);
}

Result<RowRequest> TicketCodec::decode(std::string_view bytes) const {
  RowRequest request{.is_picked = bytes.starts_with(kPickTicketTag)};
  if (request.is_picked) {
    bytes.remove_prefix(1);
    const PickHeader header = unpack<PickHeader>(bytes).value_or(PickHeader());
    auto columns = unpack<int>(bytes, header.columns);
    auto picks = unpack<std::uint64_t>(bytes, header.rows);
    if (!columns || !picks || bytes.size() != header.ticket_bytes) {
      return bad_ticket();
    }
    request.columns = *std::move(columns);
    request.picks = *std::move(picks);
  }
  const std::string decrypted =
      bytes.starts_with(kRangeTicketTag) ? cipher_.decrypt(kTicketContext, bytes.substr(1)).value_or("") : "";
  std::string_view content = decrypted;
  const auto rows = unpack<table::RowRange>(content);
  if (!rows) {
    return bad_ticket();
  }
  request.rows = *rows;
  request.plan = content;
  if (std::ranges::any_of(request.picks,
                          [&](std::uint64_t row) { return row - rows->first >= rows->count; })) {
    return fail(ErrorKind::usage, "a row is not among those of the ticket");
  }
  return request;
}

}  // namespace feedline::flight
