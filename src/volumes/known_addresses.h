#pragma once

#include <map>

#include "base/mutex.h"
#include "volumes/types/volume_types.h"

namespace feedline::volume {

/// The repository and the source that users gave for each volume. A repository can't be trusted to name these
/// itself. They are saved in a file of mode 0600, since addresses can hold secrets. Thread-safe.
class KnownAddresses {
 public:
  struct Addresses {
    std::map<std::string, SourceAddress> stores;   ///< Repositories, by volume name.
    std::map<std::string, SourceAddress> sources;  ///< By `VolumeStorage::id`.
  };

  explicit KnownAddresses(std::string file) : file_(std::move(file)) {}

  Result<Addresses> read();
  Result<> update(const std::function<void(Addresses& addresses)>& edit);

 private:
  const std::string file_;
  // Serializes updates of the file. A read needs no lock, as the file is replaced whole.
  Mutex update_mutex_;
};

}  // namespace feedline::volume
