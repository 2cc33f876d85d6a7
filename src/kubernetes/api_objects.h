// This folder and its subfolders hold everything that runs Feedline on Kubernetes. `driver` runs on each node
// and mounts Pods' volumes, and `controller` runs once per cluster. The other subfolders are their parts.
//
// This file reads and builds Kubernetes' objects. They stay JSON, since most of their fields only pass
// through.
#pragma once

#include "base/lenient_json.h"

namespace feedline::kubernetes {

inline constexpr const char* kApiVersion = "feedline.io/v1alpha1";
inline constexpr const char* kDriverName = "csi.feedline.io";

/// The attribute of a volume that holds only the program `feedline-idle`, under the name kIdleFile.
inline constexpr const char* kIdleAttribute = "feedline.io/idle-program";
inline constexpr const char* kIdleFile = "idle";

/// The prefixes of a node's labels. The driver sets the first for cached data, and the controller the second
/// for each pool that has been warm there.
inline constexpr std::string_view kDataLabelPrefix = "data.feedline.io/";
inline constexpr std::string_view kWarmLabelPrefix = "warm.feedline.io/";

/// On a node: the UIDs of the Pods whose preloaded volumes are not whole in its cache, with commas.
inline constexpr const char* kPartlyCachedAnnotation = "feedline.io/partly-cached";

/// On the chart's workloads: they are being deleted for good, and not replaced.
inline constexpr const char* kUninstalledAnnotation = "feedline.io/uninstalled";

/// Follows a path of field names. Null if any of them is missing.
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

inline std::string annotation_of(const Json& object, const char* name) {
  return text_at(object, "metadata", "annotations", name);
}

inline std::string label_of(const Json& object, const char* name) {
  return text_at(object, "metadata", "labels", name);
}

inline std::string uid_of(const Json& object) {
  return text_at(object, "metadata", "uid");
}

inline bool has_terminated(const Json& pod) {
  const std::string phase = text_at(pod, "status", "phase");
  return phase == "Failed" || phase == "Succeeded";
}

/// The object's status condition of that type, or null.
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

/// Builds an entry of `status.conditions`. Its transition time changes only if its status does.
Json condition_for(const Json& object, const StatusCondition& condition);

/// The `ownerReferences` that make Kubernetes delete an object with `owner`.
Json owned_by(const Json& owner, const char* api_version = kApiVersion);

/// The most bytes of a volume. It fits a signed number of 64 bits.
inline constexpr double kLargestSize = 9e18;

/// Reads "500m", "2Gi" or "1e3".
std::optional<double> parse_quantity(const Json& quantity);

}  // namespace feedline::kubernetes
