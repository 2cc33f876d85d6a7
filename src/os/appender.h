#pragma once

#include "base/units.h"
#include "os/fd.h"

namespace feedline {

/// Appends to a file through a buffer, to save system calls. The destructor does not flush. Not thread-safe.
class Appender {
 public:
  explicit Appender(const Fd& file, std::uint64_t size = 0) : file_(file), flushed_(size) {}

  Result<> append(std::string_view bytes) {
    buffer_ += bytes;
    return buffer_.size() < kMiB ? Result<>() : flush();
  }

  /// Adds zeros up to a multiple of `unit`.
  Result<> align(std::uint64_t unit) { return append(std::string((unit - (size() % unit)) % unit, '\0')); }

  Result<> flush() {
    FL_TRY(write_at(file_, buffer_, flushed_));
    flushed_ += buffer_.size();
    buffer_.clear();
    return {};
  }

  [[nodiscard]] std::uint64_t size() const { return flushed_ + buffer_.size(); }

 private:
  const Fd& file_;
  std::uint64_t flushed_;
  std::string buffer_;
};

}  // namespace feedline
