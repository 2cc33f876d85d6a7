// This folder parses the untrusted encodings that tables use besides Parquet: Avro, JSON, Roaring bitmaps and
// compressed blocks. It doesn't depend on Arrow, so it can be fuzzed under the sanitizers.
#pragma once

#include <functional>
#include <map>

#include "tables/encodings/table_json.h"

namespace feedline::table {

/// An Avro container file. The bytes must outlive it.
class AvroFile {
 public:
  static Result<AvroFile> open(std::string_view bytes);

  /// Empty if the header has no such key.
  [[nodiscard]] std::string_view property(const std::string& key) const;

  /// Passes each record to `visit` as JSON: a record becomes an object, a union becomes its branch, and bytes
  /// become binary. A record in a field named `positional` becomes an array. An error from `visit` ends the
  /// iteration.
  Result<> for_each(std::string_view positional,
                    const std::function<Result<>(const Json& record)>& visit) const;

 private:
  std::map<std::string, std::string_view> properties_;
  std::string_view marker_;
  std::string_view blocks_;
};

}  // namespace feedline::table
