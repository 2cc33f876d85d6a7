#include "images/stored_images.h"

#include "base/dates.h"
#include "base/lenient_json.h"
#include "base/thread_group.h"
#include "images/types/image_reference.h"

namespace feedline::image {
namespace {

/// Records are read in parallel, since a Pod's start may wait for all records of a bucket.
constexpr std::size_t kMaxConcurrentRecordReads = 16;

std::string folder_for(StoredImages::RecordState state) {
  return state == StoredImages::RecordState::complete ? "images/" : "pending-images/";
}

std::string key_for(const std::string& reference, const std::string& platform,
                    StoredImages::RecordState state) {
  return folder_for(state) + volume::name_of(volume::hash_content(reference + ' ' + platform));
}

Result<ImageRecord> decode_image(std::string_view text) {
  const Json record = parse_json(text);
  const auto number = [&](const char* name) {
    return parse_number<std::uint64_t>(text_of(record, name)).value_or(0);
  };
  ImageRecord image{.reference = text_of(record, "reference"),
                    .digest = text_of(record, "digest"),
                    .platform = text_of(record, "platform"),
                    .files = number("files"),
                    .bytes = number("bytes"),
                    .store = text_of(record, "store"),
                    .created = parse_date(text_of(record, "created"), DateForm::iso).value_or({})};
  for (const Json& layer : field_of(record, "layers")) {
    image.layers.push_back(text_of(layer));
  }
  if (number("format") != volume::kFormat || !std::ranges::all_of(image.layers, is_digest) ||
      !is_digest(image.digest) || !parse_reference(image.reference) || !parse_platform(image.platform)) {
    return fail(ErrorKind::failed, "the record is damaged, or of a later release");
  }
  return image;
}

}  // namespace

Result<std::vector<ImageRecord>> StoredImages::images(RecordState state, const Cancel& cancel) const {
  const std::vector<std::string> names = FL_TRY(repository_->list(folder_for(state), cancel));
  std::vector<ImageRecord> all(names.size());
  FL_TRY(parallel_for(names.size(), kMaxConcurrentRecordReads, [&](std::size_t index) -> Result<> {
    const std::string key = folder_for(state) + names[index];
    const Result<std::string> text =
        names[index].starts_with('.') ? fail(ErrorKind::not_found, "") : repository_->get(key, cancel);
    if (!failed_as(text, ErrorKind::not_found)) {
      all[index] = FL_TRY(decode_image(FL_TRY(text)).transform_error(with_context(printable(key))));
    }
    return {};
  }));
  std::erase_if(all, [](const ImageRecord& image) { return image.reference.empty(); });
  std::ranges::sort(all, {}, &ImageRecord::reference);
  return all;
}

Result<ImageRecord> StoredImages::find(const std::string& reference, const std::string& platform,
                                       const Cancel& cancel) const {
  return decode_image(FL_TRY(repository_->get(key_for(reference, platform, RecordState::complete), cancel)));
}

Result<> StoredImages::put(const ImageRecord& image, RecordState state, const Cancel& cancel) const {
  const Json record{{"format", volume::kFormat},
                    {"reference", image.reference},
                    {"digest", image.digest},
                    {"platform", image.platform},
                    {"layers", image.layers},
                    {"files", image.files},
                    {"bytes", image.bytes},
                    {"store", image.store},
                    {"created", format_date(image.created, DateForm::iso)}};
  return repository_->replace(key_for(image.reference, image.platform, state),
                              record.dump(2, ' ', false, Json::error_handler_t::replace) + '\n', cancel);
}

Result<> StoredImages::remove(const ImageRecord& image, RecordState state, const Cancel& cancel) const {
  return repository_->remove(key_for(image.reference, image.platform, state), cancel);
}

Result<std::vector<std::string>> StoredImages::layers(const Cancel& cancel) const {
  std::vector<std::string> chain_ids;
  for (const std::string& name : FL_TRY(repository_->list("layers/", cancel))) {
    if (std::string chain_id = format_text("sha256:{}", trim(name, "/")); is_digest(chain_id)) {
      chain_ids.push_back(std::move(chain_id));
    }
  }
  return chain_ids;
}

volume::VolumeStorage StoredImages::storage_of(const std::string& chain_id) const {
  return {repository_, format_text("layers/{}/", chain_id.substr(chain_id.find(':') + 1))};
}

}  // namespace feedline::image
