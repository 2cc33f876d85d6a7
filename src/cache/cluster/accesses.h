#pragma once

#include <list>

#include "base/mutex.h"
#include "cache/cluster/wire.h"
#include "cache/view.h"
#include "sources/presigned_source.h"

namespace feedline::cluster {

/// The ways in which this member can reach a source for another. Thread-safe.
class Accesses {
 public:
  struct Access {
    std::shared_ptr<View> view;
    std::shared_ptr<void> loan;
    bool reaches_source = true;  ///< Otherwise it gets only what other members have.
    bool is_foreign = false;     ///< Its credentials are not the asker's, who has to prove its own right.
  };

  explicit Accesses(Cache& cache);

  /// A view that the owner of this machine has opened serves the other members too, while it lives.
  void add(const std::shared_ptr<View>& view);

  /// By preference a view of the asker's identity, then its request, then any other view that shows the
  /// object.
  Access to_read(const Reader& reader, const Object& object, const std::optional<Presigned>& request);

  /// Null if there is none.
  std::shared_ptr<View> to_list(const Reader& reader, const std::string& prefix);

 private:
  struct Borrowed {
    std::shared_ptr<View> view;
    PresignedSource* source = nullptr;
  };

  std::shared_ptr<View> find(const std::function<bool(View&)>& suits);
  Borrowed borrow(const Reader& reader);

  Cache& cache_;
  Mutex mutex_;  // Guards all of the below.
  std::list<std::weak_ptr<View>> views_;
  Lru<Borrowed> borrowed_;
};

}  // namespace feedline::cluster
