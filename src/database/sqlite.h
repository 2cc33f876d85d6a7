#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"

struct sqlite3;
struct sqlite3_stmt;

namespace feedline {

/// One connection to an SQLite file, in which every parameter and column is a blob. Not thread-safe.
/// A full or busy disk, or a lack of memory, fails as `unavailable`. Any other failure means that the file is
/// damaged.
class Sqlite {
 public:
  using RowVisitor = std::function<void(std::string_view first, std::string_view second)>;

  static Result<Sqlite> open(const std::string& path);

  /// Runs statements that have no parameters.
  Result<> script(const std::string& sql);

  /// Runs one statement, which stays prepared, and shows `visit` the first two columns of each row.
  Result<> run(const char* sql, std::initializer_list<std::string_view> parameters,
               const RowVisitor& visit = {});

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  [[nodiscard]] Result<> to_result(int code) const;

  std::unique_ptr<sqlite3, Close> connection_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Close>> statements_;
};

}  // namespace feedline
