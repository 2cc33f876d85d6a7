#pragma once

#include <map>

#include "base/mutex.h"
#include "formats/volume/request.h"

namespace feedline::volume {

/// What this daemon has been told, and a store can't be trusted to say. It lies in a file of mode 0600, since
/// it holds secrets. Thread-safe.
class AddressBook {
 public:
  struct Pages {
    std::map<std::string, Address> stores;   ///< By a volume's name.
    std::map<std::string, Address> sources;  ///< By the id of a volume's shelf.
  };

  explicit AddressBook(std::string file) : file_(std::move(file)) {}

  Result<Pages> read();
  Result<> change(const std::function<void(Pages& pages)>& edit);

 private:
  const std::string file_;
  Mutex changing_;
};

}  // namespace feedline::volume
