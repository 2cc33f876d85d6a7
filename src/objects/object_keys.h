// This folder presents a view as a bucket, for the S3 endpoint: it finds and lists keys, serves downloads,
// stages request bodies and multipart uploads, and changes objects.
//
// Keys are relative to the view's root. A client knows objects by their real keys, while the cache knows them
// by paths, in which some names are escaped (see `path_of_key`). Queries and pages have keys, and `find`
// returns a path.
#pragma once

#include "base/mutex.h"
#include "view/view.h"

namespace feedline::objects {

struct KeyPage {
  std::vector<ObjectInfo> objects;
  std::vector<std::string> common_prefixes;
  std::string last;  ///< The last key or prefix if more follow, or else empty.
};

struct KeyQuery {
  std::string prefix;
  std::string delimiter;
  std::string after;
  std::size_t limit = kPageSize;
};

/// A view as a flat set of keys, in S3's order. Thread-safe.
class ObjectKeys {
 public:
  ObjectKeys();

  /// The `key` of the result is its path. Fails as `not_found`.
  static Result<ObjectInfo> find(View& view, const std::string& key, const Cancel& cancel);

  /// Asks the source for the current state of an object that `find` returned, with its metadata. If that
  /// shows the cached listing to be outdated, the listing expires.
  static Result<ObjectInfo> refresh(View& view, const ObjectInfo& listed, const Cancel& cancel);

  Result<KeyPage> list(View& view, const KeyQuery& query, const Cancel& cancel);

 private:
  class PageBuilder;

  /// A folder's entries, with their indexes in the order of their keys.
  struct SortedListing {
    ListingPage entries;
    std::vector<std::uint32_t> sorted;
    bool has_part_folders = false;
  };
  using SortOrder = std::shared_ptr<const SortedListing>;

  struct CachedOrder {
    std::weak_ptr<const Listing> listing;
    SortOrder order;
  };

  Result<SortOrder> order_of(View& view, const std::string& prefix, const TimedListing& listed,
                             const Cancel& cancel);

  Mutex mutex_;
  Lru<CachedOrder> cached_orders_ FL_GUARDED_BY(mutex_);  // By the listing's address.
};

/// Expires the cached listing of the folder that holds `path`, which includes the view's root.
inline void expire_listing_of(View& view, std::string_view path) {
  view.cache().listings().expire(view.origin(), parent_prefix(path), ListingCache::Scope::folder);
}

/// The object for a result of `ObjectKeys::find`.
inline Object object_of(const View& view, const ObjectInfo& found) {
  return {
      .origin = view.origin(), .key = view.root() + found.key, .version = found.version, .size = found.size};
}

}  // namespace feedline::objects
