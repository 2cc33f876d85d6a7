#pragma once

#include "os/fd.h"

namespace feedline {

/// A library beside the program, which is loaded only at the first need, and then stays.
class LazyLibrary {
 public:
  /// It is opened now, since an upgrade may replace the file.
  explicit LazyLibrary(const std::string& name);

  /// The value of one of its variables.
  template <class Value>
  Result<Value> find(const char* symbol) const {
    return *static_cast<const Value*>(FL_TRY(address_of(symbol)));
  }

 private:
  Result<const void*> address_of(const char* symbol) const;

  const std::string name_;
  const Result<Fd> file_;
};

}  // namespace feedline
