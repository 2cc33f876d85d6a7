#include "tables/encodings/table_json.h"

namespace feedline::table {
namespace {

/// Each level of nesting in a table's schema takes three levels of JSON.
constexpr int kMaxTableJsonDepth = 128;

}  // namespace

Result<Json> decode_json(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '\\') {
      ++at;
    } else if (character == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted && (character == ']' || character == '}')) {
      --depth;
    } else if (!is_quoted && (character == '[' || character == '{') && ++depth > kMaxTableJsonDepth) {
      return fail(ErrorKind::too_large, "its JSON is nested more than {} deep", kMaxTableJsonDepth);
    }
  }
  Json parsed = Json::parse(text, nullptr, false);
  if (parsed.is_discarded()) {
    return fail(ErrorKind::failed, "it is not valid JSON");
  }
  return parsed;
}

std::string json_string(const Json& object, const char* name) {
  const Json& value = field_of(object, name);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace feedline::table
