#pragma once

#include <nlohmann/json.hpp>

#include "base/result.h"

namespace feedline::table {

using Json = nlohmann::json;

/// Rejects text that is nested too deeply for recursive code to process.
Result<Json> parse_json(std::string_view text);

/// Null if there is no such member, or if `object` is not an object.
const Json& json_member(const Json& object, std::string_view name);

/// Empty unless the member is a string.
std::string json_string(const Json& object, std::string_view name);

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
