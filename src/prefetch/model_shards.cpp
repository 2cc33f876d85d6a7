#include "prefetch/model_shards.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace feedline {

std::optional<std::string> shard_pattern(std::string_view name) {
  if (!name.contains("-of-") && !name.starts_with("consolidated.")) {
    return std::nullopt;
  }
  const std::size_t end = name.contains("-of-") ? name.rfind("-of-") : name.rfind('.');
  const std::size_t start = name.substr(0, end).find_last_not_of("0123456789") + 1;
  return std::string(name).replace(start, end - start, "#");
}

bool is_weights(std::string_view name) {
  constexpr std::array kSuffixes{".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".onnx", ".distcp"};
  const std::string lower = lower_case(name);
  return (lower.ends_with(".bin") && lower.contains("model")) ||
         std::ranges::any_of(kSuffixes, [&](const char* suffix) { return lower.ends_with(suffix); });
}

bool is_component_weights(std::string_view name) {
  constexpr std::array kStems{"diffusion_pytorch_model", "pytorch_model", "model"};
  return std::ranges::contains(kStems, name.substr(0, name.find_first_of(".-")));
}

WeightsKind kind_of_weights(std::string_view name) {
  const std::size_t last_dot = name.rfind('.');
  const std::string_view stem = name.substr(0, last_dot);
  const std::string_view variant = stem.contains('.') ? stem.substr(stem.find('.') + 1) : "";
  return {.variant = std::string(variant.substr(0, variant.find('-'))),
          .extension = std::string(name.substr(last_dot + 1))};
}

bool are_shards_of_one_model(std::string_view left, std::string_view right) {
  const std::optional<std::string> pattern = shard_pattern(left);
  return pattern && pattern == shard_pattern(right);
}

}  // namespace feedline
