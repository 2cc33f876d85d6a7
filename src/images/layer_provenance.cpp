#include "images/layer_provenance.h"

namespace feedline::image {
namespace {

std::string layer_in_repository(const ImageReference& image, const std::string& chain_id) {
  return format_text("{}/{} {}", image.registry, image.repository, chain_id);
}

}  // namespace

void LayerProvenance::remember(const ImageReference& image, const std::string& chain_id, std::string parent) {
  const MutexLock lock(mutex_);
  parents_.put(layer_in_repository(image, chain_id), std::move(parent));
}

void LayerProvenance::remember(const std::vector<ImageRecord>& records) {
  for (const ImageRecord& record : records) {
    const Result<ImageReference> image = parse_reference(record.reference);
    for (std::size_t number = 0; image && number < record.layers.size(); ++number) {
      remember(*image, record.layers[number], number > 0 ? record.layers[number - 1] : "");
    }
  }
}

std::optional<std::string> LayerProvenance::parent_of(const ImageReference& image,
                                                      const std::string& chain_id) {
  const MutexLock lock(mutex_);
  const std::string* parent = parents_.find(layer_in_repository(image, chain_id));
  return parent != nullptr ? std::optional(*parent) : std::nullopt;
}

}  // namespace feedline::image
