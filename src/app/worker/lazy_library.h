#pragma once

#include "os/fd.h"

namespace feedline {

/// A shared library in the program's folder. It is loaded at its first use, and never unloaded.
class LazyLibrary {
 public:
  /// Opens the file at once, since an upgrade may replace it before it is loaded.
  explicit LazyLibrary(const std::string& name);

  /// Loads the library, and returns the value of an exported variable.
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
