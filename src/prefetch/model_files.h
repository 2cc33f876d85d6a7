// Finds the files of weights that are loaded together.
#pragma once

#include "metadata/catalog.h"
#include "read/fetcher.h"

namespace feedline {

/// The shards of a model, if the object is one of several. In a pipeline of diffusers, which has a
/// model_index.json and a subfolder for each component, also the weights of the other components in the same
/// variant and format. They are in the order of their keys, and all lie beneath `root`.
Result<std::vector<Object>> list_model_files(const Object& object, std::string_view root, Catalog& catalog,
                                             Fetcher& fetcher, const Cancel& cancel);

}  // namespace feedline
