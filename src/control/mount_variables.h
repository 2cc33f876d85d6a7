#pragma once

#include "control/control_messages.h"
#include "sources/address/caller_variables.h"

namespace feedline {

/// Removes from an inspected mount all environment variables that its source, or a volume's repository,
/// doesn't need. Returns whether any were removed.
inline bool drop_unneeded_variables(Mount& mount) {
  if (!mount.volume) {
    return drop_unneeded_variables(mount.source.caller, mount.source.address.scheme);
  }
  volume::StorageLocation& store = mount.volume->store;
  const bool has_changed = drop_unneeded_variables(store.caller, store.address.scheme);
  return drop_unneeded_variables(mount.source.caller, store.address.scheme) || has_changed;
}

}  // namespace feedline
