// This folder turns an address into a `Source`. It is the only code that knows every kind of source.
#pragma once

#include <memory>
#include <optional>

#include "sources/address/caller.h"
#include "sources/http/spool.h"

namespace feedline {

struct OpenedSource {
  SourceIdentity identity;
  std::unique_ptr<Source> source;
};

/// Opens the source that holds `address`, with the caller's credentials. Given the identity from an earlier
/// call, it does no I/O and can't fail, so that cached data stays readable in an outage.
Result<OpenedSource> open_source(const SourceAddress& address, const Caller& caller,
                                 std::optional<SourceIdentity> known, SpoolCache& spools,
                                 const Cancel& cancel);

}  // namespace feedline
