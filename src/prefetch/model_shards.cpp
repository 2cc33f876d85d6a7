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

bool are_shards_of_one_model(std::string_view left, std::string_view right) {
  const std::optional<std::string> pattern = shard_pattern(left);
  return pattern && pattern == shard_pattern(right);
}

}  // namespace feedline
