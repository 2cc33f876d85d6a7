// The metadata of objects that were lately written or asked about. A listing carries none, so the source has
// to be asked for each object.
#pragma once

#include "base/mutex.h"
#include "view/view.h"

namespace feedline::objects {

/// Objects are named as `Keys::find` names them. Thread-safe.
class ObjectMetadataCache {
 public:
  ObjectMetadataCache();

  /// `object` is what a listing shows. Nothing if the metadata of that version is not known.
  std::optional<ObjectMetadata> find(const View& view, const ObjectInfo& object);

  /// Asks the source if it is not known. Fails as `stale` if the source has another version now. It is empty
  /// during an outage, in which what is cached is still served.
  Result<ObjectMetadata> fetch(View& view, const ObjectInfo& object, const Cancel& cancel);

  /// An object that was just written has no time yet.
  void put(const View& view, ObjectInfo object);

 private:
  Mutex mutex_;
  Lru<ObjectInfo> objects_;  // Guarded by mutex_.
};

}  // namespace feedline::objects
