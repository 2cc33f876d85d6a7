#pragma once

#include "sources/address/address_fields.h"
#include "volumes/types/volume_types.h"

namespace feedline::volume {

FL_FIELDS(StorageLocation, address, caller, identity)
FL_FIELDS(VolumeRequest, volume, store, caller)
FL_FIELDS(VersionRecord, number, build, index_digest, index_bytes, source, fingerprint, files, bytes, created,
          command)
FL_FIELDS(VersionSummary, name, store, version, is_here)
FL_FIELDS(KernelFiles, index, data)
FL_FIELDS(LocatedVolume, store, name, version, files, is_here, has_private_files)

}  // namespace feedline::volume
