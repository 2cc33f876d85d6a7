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

  /// A record is an object, a union is its branch, and bytes are binary. The record in a field that is named
  /// `positional` is an array. An error of the visitor ends it.
  Result<> for_each(std::string_view positional,
                    const std::function<Result<>(const Json& record)>& visit) const;

 private:
  std::map<std::string, std::string_view> properties_;
  std::string_view marker_;
  std::string_view blocks_;
};

}  // namespace feedline::table
