#pragma once

#include "sources/factory/open_source.h"

namespace feedline {

/// What one bounded look at an address shows.
struct Inspection {
  SourceIdentity identity;
  bool single_object = false;
  bool only_small_files = false;  ///< Many objects were seen, and no large one.
};

enum class IfEmpty : std::uint8_t { fail, accept };

/// Checks, within a few seconds, that the caller can see what is at the address.
Result<Inspection> inspect(const SourceAddress& address, const Caller& caller, SpoolCache& spools,
                           const Cancel& cancel, IfEmpty if_empty = IfEmpty::fail);

/// Also reads a byte of some object there. Returns its key, or nothing if it met no object that has a byte.
Result<std::string> try_reading(const SourceAddress& address, const Caller& caller, SpoolCache& spools,
                                const Cancel& cancel);

}  // namespace feedline
