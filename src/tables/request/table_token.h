#pragma once

#include "base/text.h"
#include "crypto/digest.h"

namespace feedline::table {

/// A token that grants Flight access to one table, and nothing else. `client_token` can't be derived from it.
inline std::string token_for_table(std::string_view client_token, std::string_view table) {
  return format_text("{}:{}", table, to_hex(hmac_sha256(client_token, format_text("table {}", table))));
}

}  // namespace feedline::table
