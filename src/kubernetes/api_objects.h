// Kubernetes' objects, which stay JSON: most of their fields only pass through.
#pragma once

#include "base/lenient_json.h"

namespace feedline::pools {

inline constexpr const char* kApiVersion = "feedline.io/v1alpha1";
inline constexpr const char* kDriverName = "csi.feedline.io";

/// Null if any of the fields is missing.
template <class... Names>
const Json& at(const Json& object, const char* name, Names... deeper) {
  if constexpr (sizeof...(deeper) == 0) {
    return field_of(object, name);
  } else {
    return at(field_of(object, name), deeper...);
  }
}

std::string text_at(const Json& object, auto... names) {
  return text_of(at(object, names...));
}

std::uint64_t count_at(const Json& object, auto... names) {
  return parse_number<std::uint64_t>(text_at(object, names...)).value_or(0);
}

inline std::string name_of(const Json& object) {
  return text_at(object, "metadata", "name");
}

inline std::string namespace_of(const Json& object) {
  return text_at(object, "metadata", "namespace");
}

inline bool is_being_deleted(const Json& object) {
  return !at(object, "metadata", "deletionTimestamp").is_null();
}

/// Null if it has none of that type.
const Json& condition_of(const Json& object, std::string_view type);

inline bool has_condition(const Json& object, std::string_view type) {
  return text_at(condition_of(object, type), "status") == "True";
}

struct StatusCondition {
  std::string type;
  bool is_true = false;
  std::string reason;
  std::string message;
};

/// As a member of `status.conditions`. Its time is the old one, unless it has turned.
Json condition_for(const Json& object, const StatusCondition& condition);

/// The `ownerReferences` of what goes when `owner`, one of our resources, does.
Json owned_by(const Json& owner);

/// Reads "500m", "2Gi" or "1e3".
std::optional<double> parse_quantity(const Json& quantity);

}  // namespace feedline::pools
