// The stored and wire form of addresses and callers. The field names are part of that format.
#pragma once

#include "base/named_fields.h"
#include "sources/address/caller.h"

namespace feedline {

FL_FIELDS(Error, kind, message)
FL_FIELDS(VolumeName, name, number)
FL_FIELDS(SourceAddress, scheme, bucket, path, login, target)
FL_FIELDS(Caller, environment, directory)
FL_FIELDS(SourceIdentity, origin, principal, is_local)

}  // namespace feedline
