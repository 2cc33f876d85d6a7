#pragma once

#include "crypto/cipher.h"
#include "tables/plan/table_plan.h"

namespace feedline::flight {

/// What a DoGet asks for.
struct RowRequest {
  std::string plan;
  table::RowRange rows;

  // A client may pick single rows within `rows`, and columns. docs/tables.md has the format.
  bool is_picked = false;
  std::vector<int> columns;
  std::vector<std::uint64_t> picks;
};

/// Encrypts and decrypts Flight tickets. A ticket can't be forged without the secret, and any member can read
/// it. Thread-safe.
class TicketCodec {
 public:
  explicit TicketCodec(std::string_view secret, std::string_view other_secret = "")
      : cipher_(secret, other_secret) {}

  [[nodiscard]] std::string encode(const std::string& plan, table::RowRange rows) const;
  [[nodiscard]] Result<RowRequest> decode(std::string_view bytes) const;

 private:
  const Cipher cipher_;
};

}  // namespace feedline::flight
