#include "prefetch/model_files.h"

#include <nlohmann/json.hpp>

#include "prefetch/model_shards.h"

namespace feedline {
namespace {

/// An index names a dozen components in a kilobyte or two.
constexpr std::uint64_t kMaxPipelineIndexBytes = 64 * kKiB;
constexpr std::size_t kMaxComponents = 32;

/// The subfolders that the folder's model_index.json names. None if it has no such file.
Result<std::vector<std::string>> components_in(const std::string& origin, const std::string& folder,
                                               Catalog& catalog, Fetcher& fetcher, const Cancel& cancel) {
  std::vector<std::string> components;
  const std::optional<ListingEntry> entry = FL_TRY(catalog.look_up(folder, "model_index.json", cancel)).entry;
  if (!entry || entry->kind != EntryKind::file || entry->size == 0 || entry->size > kMaxPipelineIndexBytes) {
    return components;
  }
  std::string text(entry->size, '\0');
  ReadOutput out{std::span(text)};
  FL_TRY(fetcher.read(object_for(origin, folder, *entry), 0, out, cancel));
  // Each component is a pair of its library and its class, which are null if it is switched off.
  const auto is_shallow = [](int depth, auto /*event*/, const auto& /*value*/) { return depth <= 2; };
  const nlohmann::json index = nlohmann::json::parse(text, is_shallow, false);
  for (const auto& [name, value] : index.items()) {
    if (value.is_array() && !value.empty() && value.front().is_string() && is_valid_name(name) &&
        components.size() < kMaxComponents) {
      components.push_back(folder + name + '/');
    }
  }
  return components;
}

/// As diffusers does, it takes the plain weights of a component that lacks the variant.
std::vector<ListingEntry> weights_like(std::string_view name, std::vector<ListingEntry> files) {
  const WeightsKind wanted = kind_of_weights(name);
  const auto has_kind = [&](const WeightsKind& kind) {
    return
        [=](const ListingEntry& file) { return is_weights(file.name) && kind_of_weights(file.name) == kind; };
  };
  const bool has_variant = std::ranges::any_of(files, has_kind(wanted));
  std::erase_if(files,
                std::not_fn(has_kind(has_variant ? wanted : WeightsKind{.extension = wanted.extension})));
  return files;
}

}  // namespace

Result<std::vector<Object>> list_model_files(const Object& object, std::string_view root, Catalog& catalog,
                                             Fetcher& fetcher, const Cancel& cancel) {
  std::vector<Object> files;
  const std::string folder(parent_prefix(object.key));
  if (const std::optional<std::string> pattern = shard_pattern(object.name())) {
    for (const ListingEntry& entry :
         FL_TRY(catalog.files_starting_with(folder, pattern->substr(0, pattern->find('#')), cancel))) {
      if (are_shards_of_one_model(object.name(), entry.name)) {
        files.push_back(object_for(object.origin, folder, entry));
      }
    }
  }
  if (folder.size() > root.size() && is_component_weights(object.name())) {
    const std::vector<std::string> components =
        FL_TRY(components_in(object.origin, std::string(parent_prefix(folder)), catalog, fetcher, cancel));
    for (const std::string& other :
         std::ranges::contains(components, folder) ? components : std::vector<std::string>()) {
      if (other != folder) {
        for (const ListingEntry& entry :
             weights_like(object.name(), FL_TRY(catalog.files_starting_with(other, "", cancel)))) {
          files.push_back(object_for(object.origin, other, entry));
        }
      }
    }
  }
  std::ranges::sort(files, {}, &Object::key);
  return files;
}

}  // namespace feedline
