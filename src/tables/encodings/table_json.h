#pragma once

#include "base/lenient_json.h"

namespace feedline::table {

/// Unlike `parse_json`, this reports why it rejects a text, and allows the deep nesting of a table's schema.
Result<Json> decode_json(std::string_view text);

/// Empty unless the field is a string. Unlike `text_of`, it doesn't convert a number.
std::string json_string(const Json& object, const char* name);

inline Json as_binary(std::string_view bytes) {
  return Json::binary({bytes.begin(), bytes.end()});
}

/// The JSON and Parquet libraries throw on malformed input. This turns their exceptions into errors.
template <class Work>
auto catch_exceptions(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    return fail(ErrorKind::failed, "it is malformed:{}", cause.substr(cause.find(']') + 1));
  } catch (const std::exception& error) {
    return fail(ErrorKind::failed, "{}", error.what());
  }
}

}  // namespace feedline::table
