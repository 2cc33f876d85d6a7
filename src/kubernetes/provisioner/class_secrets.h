#pragma once

#include "kubernetes/api_objects.h"

namespace feedline::kubernetes {

/// The name and namespace of the StorageClass's Secret for that use, or null if it names none. They may hold
/// `${pv.name}`, `${pvc.name}` and `${pvc.namespace}`. The name of the Secret for `node-publish` may also
/// hold `${pvc.annotations['KEY']}`.
Result<Json> class_secret_for(const Json& storage_class, const Json& claim, const std::string& volume_name,
                              std::string_view use);

}  // namespace feedline::kubernetes
