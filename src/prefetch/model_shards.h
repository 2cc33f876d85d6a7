// What a file's name says about a model.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace feedline {

/// Whether the name is that of a model's weights.
bool is_weights(std::string_view name);

/// The name with its shard number replaced by "#". Nothing unless the name says that it is one of several
/// shards, since other numbered files are usually the checkpoints of one run.
std::optional<std::string> shard_pattern(std::string_view name);

/// Whether diffusers or transformers gives this name to the weights of a pipeline's component.
bool is_component_weights(std::string_view name);

/// "model.fp16-00001-of-00002.safetensors" has the variant "fp16" and the extension "safetensors".
struct WeightsKind {
  std::string variant;
  std::string extension;

  bool operator==(const WeightsKind&) const = default;
};
WeightsKind kind_of_weights(std::string_view name);

/// Whether two names differ only in the number of a shard, as in model-00002-of-00004.safetensors.
bool are_shards_of_one_model(std::string_view left, std::string_view right);

}  // namespace feedline
