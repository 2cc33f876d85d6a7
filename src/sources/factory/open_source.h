// This folder turns an address into a `Source`. It is the only code that knows every kind of source.
#pragma once

#include <memory>
#include <optional>

#include "sources/address/caller.h"
#include "sources/factory/shared_source_state.h"

namespace feedline {

struct OpenedSource {
  SourceIdentity identity;
  std::unique_ptr<Source> source;
};

/// Opens the source that holds `address`, with the caller's credentials. Given the identity from an earlier
/// call, it does no I/O and can't fail, so that cached data stays readable in an outage.
Result<OpenedSource> open_source(const SourceAddress& address, const Caller& caller,
                                 std::optional<SourceIdentity> known, SharedSourceState& shared,
                                 const Cancel& cancel);

/// The whole Hub is no source. Its repositories have this principal, and origins beneath this one.
Result<SourceIdentity> identify_whole_hub(const Caller& caller, SharedSourceState& shared);

}  // namespace feedline
