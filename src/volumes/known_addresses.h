#pragma once

#include <map>

#include "base/mutex.h"
#include "volumes/types/volume_types.h"

namespace feedline::volume {

/// What this daemon has been told, and a store can't be trusted to say. It lies in a file of mode 0600, since
/// it holds secrets. Thread-safe.
class KnownAddresses {
 public:
  struct Addresses {
    std::map<std::string, SourceAddress> stores;   ///< By a volume's name.
    std::map<std::string, SourceAddress> sources;  ///< By the id of a volume's shelf.
  };

  explicit KnownAddresses(std::string file) : file_(std::move(file)) {}

  Result<Addresses> read();
  Result<> update(const std::function<void(Addresses& pages)>& edit);

 private:
  const std::string file_;
  Mutex update_mutex_;
};

}  // namespace feedline::volume
