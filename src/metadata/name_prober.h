// Finds one name in a folder, without listing the folder.
//
// A HEAD alone can't do that: a folder of the same name would hide the object, and a link has another key.
// Where a source lists the keys that begin with some text, one short page settles all three. Elsewhere it
// takes a page of one key beneath the name, and then a HEAD.
#pragma once

#include "base/lru.h"
#include "base/mutex.h"
#include "metadata/folder_attributes.h"

namespace feedline {

/// Asks for a folder, a file and a link of this name in turn. The entry lacks its stored mode and time.
Result<std::optional<ListingEntry>> probe_entry(Source& source, const std::string& prefix,
                                                const std::string& name, const Cancel& cancel);

/// Thread-safe. Prefixes are paths, so the source must come from `with_escaped_names`.
class NameProber {
 public:
  explicit NameProber(Source& source) : source_(source), attributes_(kMaxAttributesBytes) {}

  /// Returns the entry that a listing would have for `name`.
  Result<std::optional<ListingEntry>> probe(const std::string& prefix, const std::string& name,
                                            const Cancel& cancel);

 private:
  Result<std::optional<ListingEntry>> find_entry(const std::string& prefix, const std::string& name,
                                                 const Cancel& cancel);

  /// Null if the folder stores no modes and times. They are read again only if they have changed.
  Result<std::shared_ptr<const StoredAttributes>> attributes_of(const std::string& prefix,
                                                                const Cancel& cancel);

  Source& source_;
  Mutex mutex_;
  Lru<std::shared_ptr<const StoredAttributes>> attributes_ FL_GUARDED_BY(mutex_);  // By prefix.
};

}  // namespace feedline
