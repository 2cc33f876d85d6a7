// Reading a server's JSON, in which any field may be missing or of another type.
#pragma once

#include <nlohmann/json.hpp>

#include "base/result.h"

namespace feedline {

using Json = nlohmann::json;

/// No API nests deeper, and the library's walks of a document are recursive.
inline constexpr int kMaxJsonDepth = 32;

/// Null if `text` is not JSON.
inline Json parse_json(std::string_view text) {
  const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < kMaxJsonDepth; };
  Json document = Json::parse(text, is_shallow, false);
  return document.is_discarded() ? Json() : document;
}

/// Null if the field is missing.
inline const Json& field_of(const Json& object, const char* name) {
  static const Json kMissing;
  const auto found = object.find(name);
  return found == object.end() ? kMissing : *found;
}

/// A string, or the digits of a number. Anything else is empty.
inline std::string text_of(const Json& value) {
  if (value.is_number_unsigned()) {
    return std::to_string(value.get<std::uint64_t>());
  }
  return value.is_string() ? value.get<std::string>() : "";
}

inline std::string text_of(const Json& object, const char* name) {
  return text_of(field_of(object, name));
}

}  // namespace feedline
