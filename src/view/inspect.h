#pragma once

#include "sources/factory/open_source.h"

namespace feedline {

/// What a few requests show about an address.
struct Inspection {
  SourceIdentity identity;
  bool single_object = false;
  bool only_small_files = false;  ///< Many objects were seen, and no large one.
};

enum class IfEmpty : std::uint8_t { fail, accept };

/// Checks, within a few seconds, that the caller can see what is at the address.
Result<Inspection> inspect(const SourceAddress& address, const Caller& caller, SharedSourceState& shared,
                           const Cancel& cancel, IfEmpty if_empty = IfEmpty::fail);

/// Like `inspect`, but also reads one byte of some object. Returns that object's key, or an empty string if
/// it found only empty objects.
Result<std::string> try_reading(const SourceAddress& address, const Caller& caller, SharedSourceState& shared,
                                const Cancel& cancel);

}  // namespace feedline
