#include "images/images.h"

#include "images/unpack_layer.h"
#include "volumes/build/build_version.h"
#include "volumes/repository/repository_files.h"

namespace feedline::image {
namespace {

using State = StoredImages::RecordState;
using volume::OpenVersion;
using volume::VersionRecord;
using volume::VolumeStorage;
using volume::with_short_timeout;

volume::StorageLocation location_of(const ImageRequest& request) {
  return {.address = request.store.value_or({}), .caller = request.caller};
}

/// Nothing if the layer is not stored.
Result<std::optional<VersionRecord>> version_in(const VolumeStorage& storage, const Cancel& cancel) {
  const Result<VersionRecord> version = storage.version(0, cancel);
  return failed_as(version, ErrorKind::not_found) ? std::nullopt : std::optional(FL_TRY(version));
}

Result<std::vector<ImageRecord>> list_with_timeout(const StoredImages& stored, State state,
                                                   const Cancel& cancel) {
  return with_short_timeout(cancel, [&](const Cancel& stop) { return stored.images(state, stop); });
}

/// Returns whether there was a record.
Result<bool> remove_records(const StoredImages& stored, const std::string& reference, const Cancel& cancel) {
  bool has_found = false;
  for (const State state : {State::complete, State::pending}) {
    for (const ImageRecord& image : FL_TRY(list_with_timeout(stored, state, cancel))) {
      FL_TRY(image.reference == reference ? stored.remove(image, state, cancel) : Result<>());
      has_found = has_found || image.reference == reference;
    }
  }
  return has_found;
}

}  // namespace

struct Images::PreloadJob {
  const ImageRequest& request;
  const ImageReference reference;
  const Platform platform;
  const StoredImages stored;
  volume::JobProgress& progress;
  RegistryClient registry{reference, request.caller, request.plain_http};
  std::optional<ImageRecord> old_record;  // The repository's record from an earlier preload.
  std::vector<ManifestLayer> layers;      // Empty if the registry is down.
  LayerTree::LowerLayers lower;           // The layers that are done.
  PreloadResult result;
};

Result<Images::PreloadResult> Images::preload(const ImageRequest& request, volume::JobProgress& progress,
                                              const Cancel& cancel) {
  PreloadJob job{
      .request = request,
      .reference = FL_TRY(parse_reference(request.reference)),
      .platform = FL_TRY(parse_platform(request.platform).transform_error(with_context("--platform"))),
      .stored = FL_TRY(images_in(location_of(request))),
      .progress = progress};
  FL_TRY(resolve_layers(job, cancel));
  ImageRecord& image = job.result.image;
  const StoredImages local = FL_TRY(images_in({}));
  // A repository that already has the image is not written, so it may be read-only.
  const bool updates_repository = request.store && job.old_record.value_or({}).digest != image.digest;
  const auto put_records = [&](State state) {
    return (updates_repository ? job.stored.put(image, state, cancel) : Result<>()).and_then([&] {
      return local.put(image, state, cancel);
    });
  };
  std::shared_ptr<void> retained = retain_layers(image.layers);
  FL_TRY(put_records(State::pending));
  const Result<> outcome = store_layers(job, cancel).and_then([&] { return put_records(State::complete); });
  job.lower.clear();
  retained.reset();
  if (outcome || !volume::is_interruption(outcome.error())) {
    // If this cleanup fails, the next removal does it.
    std::ignore =
        local.remove(image, State::pending, cancel).and_then([&] { return collect_garbage(cancel); });
    if (updates_repository && job.stored.remove(image, State::pending, cancel) &&
        (!outcome || job.old_record)) {
      std::ignore = collect_garbage(job.stored, job.stored, cancel);
    }
  }
  return outcome.transform([&] { return job.result; });
}

Result<> Images::resolve_layers(PreloadJob& job, const Cancel& cancel) {
  ImageRecord& image = job.result.image;
  image = {.reference = job.reference.text(),
           .platform = job.platform.text(),
           .store = location_of(job.request).text(),
           .created = WallClock::now()};
  const Result<ImageRecord> record = with_short_timeout(
      cancel, [&](const Cancel& stop) { return job.stored.find(image.reference, image.platform, stop); });
  if (!failed_as(record, ErrorKind::not_found)) {
    job.old_record = FL_TRY(record.transform_error(with_context(image.store)));
    provenance_.remember({*job.old_record});
  }
  Result<ImageManifest> manifest = fetch_manifest(job.registry, job.reference, job.platform, cancel);
  // While the registry is down, a repository that has the image is enough.
  if (!manifest && is_outage(manifest.error()) && job.old_record && job.request.store) {
    image.digest = job.old_record->digest;
    image.layers = job.old_record->layers;
    return {};
  }
  image.digest = FL_TRY(manifest).digest;
  job.layers = std::move(manifest->layers);
  for (const ManifestLayer& layer : job.layers) {
    image.layers.push_back(layer.chain_id);
  }
  return {};
}

Result<> Images::count_download_bytes(PreloadJob& job, const Cancel& cancel) {
  bool has_read_records = false;
  for (const ManifestLayer& layer : job.layers) {
    const auto is_known = [&] { return provenance_.parent_of(job.reference, layer.chain_id).has_value(); };
    const bool is_stored = FL_TRY(version_in(job.stored.storage_of(layer.chain_id), cancel)).has_value();
    if (is_stored && !is_known() && !std::exchange(has_read_records, true)) {
      // Records that can't be read only cost a download.
      provenance_.remember(job.stored.images(State::complete, cancel).value_or({}));
    }
    job.progress.bytes += is_stored && is_known() ? 0 : layer.size;
  }
  job.progress.totals_known = true;
  return {};
}

Result<> Images::store_layers(PreloadJob& job, const Cancel& cancel) {
  ImageRecord& image = job.result.image;
  FL_TRY(count_download_bytes(job, cancel));
  for (std::size_t number = 0; number < image.layers.size(); ++number) {
    const VolumeStorage storage = job.stored.storage_of(image.layers[number]);
    const auto about_layer =
        with_context(format_text("layer {} of {}{}", number + 1, image.layers.size(),
                                 job.layers.empty() ? "" : ", " + job.layers[number].digest));
    const VersionRecord version = FL_TRY(store_layer(job, number, cancel).transform_error(about_layer));
    const OpenVersion opened =
        FL_TRY(repositories_.open(storage, version, cancel).transform_error(about_layer));
    FL_TRY(repositories_.download(opened, job.progress, cancel).transform_error(about_layer));
    job.lower.push_back(opened.index);
    image.files += version.files;
    image.bytes += version.bytes;
  }
  return {};
}

Result<VersionRecord> Images::store_layer(PreloadJob& job, std::size_t number, const Cancel& cancel) {
  const std::vector<std::string>& chain_ids = job.result.image.layers;
  const VolumeStorage storage = job.stored.storage_of(chain_ids[number]);
  const auto lock = FL_TRY(repositories_.lock_volume(storage, cancel));
  std::optional<VersionRecord> version = FL_TRY(version_in(storage, cancel));
  if (version && provenance_.parent_of(job.reference, chain_ids[number])) {
    return *version;
  }
  if (job.layers.empty()) {
    return fail(ErrorKind::unavailable, "the store lacks it, and the registry can't be reached");
  }
  const UnpackJob unpack{.registry = job.registry,
                         .layer = job.layers[number],
                         .lower = job.lower,
                         .max_bytes = job.request.max_layer_bytes,
                         .progress = job.progress};
  const auto write_tree = [&](volume::PiecePacker& packer, volume::IndexWriter& writer) {
    return unpack_layer(unpack, packer, writer, cancel);
  };
  const auto only_one = [](const std::optional<VersionRecord>& newest, std::uint32_t, const VersionRecord&) {
    return newest ? 0U : 1U;
  };
  if (version) {
    // The stored layer came from another OCI repository, and any image's configuration can list its ID.
    FL_TRY(verify_layer(unpack, cancel));
  } else {
    ++job.result.unpacked_layers;
    version =
        FL_TRY(volume::build_version(repositories_, storage, nullptr, write_tree, only_one, cancel)).version;
  }
  provenance_.remember(job.reference, chain_ids[number], number > 0 ? chain_ids[number - 1] : "");
  return *version;
}

Result<std::vector<ImageRecord>> Images::list(const ImageRequest& request, const Cancel& cancel) {
  return list_with_timeout(FL_TRY(images_in(location_of(request))), State::complete, cancel);
}

Result<std::string> Images::remove(const ImageRequest& request, const Cancel& cancel) {
  std::string reference = FL_TRY(parse_reference(request.reference)).text();
  bool has_found = FL_TRY(remove_records(FL_TRY(images_in({})), reference, cancel));
  FL_TRY(collect_garbage(cancel));
  if (request.store) {
    const StoredImages stored = FL_TRY(images_in(location_of(request)));
    has_found = FL_TRY(remove_records(stored, reference, cancel)) || has_found;
    FL_TRY(collect_garbage(stored, stored, cancel));
  }
  if (!has_found) {
    return fail(ErrorKind::not_found, "{} is not preloaded. `feedline image list` shows those that are",
                reference);
  }
  return reference;
}

std::shared_ptr<void> Images::retain_layers(std::vector<std::string> chain_ids) {
  const MutexLock lock(mutex_);
  retained_.insert_range(chain_ids);
  return {this, [chain_ids = std::move(chain_ids)](Images* self) {
            const MutexLock release_lock(self->mutex_);
            for (const std::string& chain_id : chain_ids) {
              self->retained_.erase(self->retained_.find(chain_id));
            }
          }};
}

Result<std::optional<LocalLayer>> Images::find_local_layer(const std::string& chain_id,
                                                           const std::vector<ImageRecord>& images,
                                                           const Cancel& cancel) {
  std::vector<std::string> folders = repositories_.local_folders();
  for (const ImageRecord& image : images) {
    if (const Result<SourceAddress> address = parse_address(image.store);
        address && address->scheme == "file" && volume::is_on_local_disk('/' + address->path)) {
      folders.push_back('/' + address->path);
    }
  }
  for (const std::string& folder : folders) {
    const VolumeStorage storage = images_in_folder(folder).storage_of(chain_id);
    const auto lock = FL_TRY(repositories_.lock_volume(storage, cancel));
    if (const std::optional<VersionRecord> version = FL_TRY(version_in(storage, cancel))) {
      return LocalLayer{.folder = folder, .chain_id = chain_id, .version = *version};
    }
  }
  return std::nullopt;
}

Result<bool> Images::may_use_layer(const LayerPull& pull, const Cancel& cancel) {
  const auto parent = [&] { return provenance_.parent_of(pull.image, pull.chain_id); };
  if (!parent() && deps_.default_repository) {
    const StoredImages stored = FL_TRY(images_in(*deps_.default_repository));
    // Most Pods name their image as it was preloaded, and then one record is enough.
    const std::string platform = FL_TRY(parse_platform("")).text();
    if (const Result<ImageRecord> named = with_short_timeout(
            cancel, [&](const Cancel& stop) { return stored.find(pull.image.text(), platform, stop); })) {
      provenance_.remember({*named});
    }
    if (!parent()) {
      provenance_.remember(FL_TRY(list_with_timeout(stored, State::complete, cancel)));
    }
  }
  return parent() == pull.parent;
}

Result<std::optional<LocalLayer>> Images::find_layer(const LayerPull& pull, const Cancel& cancel) {
  const std::string& chain_id = pull.chain_id;
  if (!is_digest(chain_id)) {
    return std::nullopt;
  }
  const std::vector<ImageRecord> images = FL_TRY(FL_TRY(images_in({})).images(State::complete, cancel));
  provenance_.remember(images);
  if (std::optional<LocalLayer> local = FL_TRY(find_local_layer(chain_id, images, cancel))) {
    return FL_TRY(may_use_layer(pull, cancel)) ? local : std::nullopt;
  }
  if (!deps_.default_repository) {
    return std::nullopt;
  }
  const VolumeStorage storage = FL_TRY(images_in(*deps_.default_repository)).storage_of(chain_id);
  const std::optional<VersionRecord> version =
      FL_TRY(with_short_timeout(cancel, [&](const Cancel& stop) { return version_in(storage, stop); }));
  if (!version || !FL_TRY(may_use_layer(pull, cancel))) {
    return std::nullopt;
  }
  const OpenVersion opened = FL_TRY(repositories_.open(storage, *version, cancel));
  volume::JobProgress progress;
  FL_TRY(repositories_.download(opened, progress, cancel));
  return LocalLayer{
      .folder = opened.local.repository().path_of(""), .chain_id = chain_id, .version = *version};
}

Result<OpenVersion> Images::open(const LocalLayer& layer, const Cancel& cancel) {
  const VolumeStorage storage = images_in_folder(layer.folder).storage_of(layer.chain_id);
  OpenVersion opened = FL_TRY(repositories_.open(storage, layer.version, cancel));
  FL_TRY(opened.check_complete());
  return opened;
}

Result<> Images::collect_garbage(const Cancel& cancel) {
  for (const std::string& folder : repositories_.local_folders()) {
    FL_TRY(collect_garbage(images_in_folder(folder), FL_TRY(images_in({})), cancel));
  }
  return {};
}

/// The layers are listed before the records are read. A preload writes its pending record before it stores a
/// layer, so a new layer is never taken for garbage.
Result<> Images::collect_garbage(const StoredImages& stored, const StoredImages& records,
                                 const Cancel& cancel) {
  const std::vector<std::string> layers = FL_TRY(stored.layers(cancel));
  const auto needed = [&] -> Result<std::set<std::string>> {
    MutexLock lock(mutex_);
    std::set<std::string> chain_ids(retained_.begin(), retained_.end());
    lock.unlock();
    chain_ids.merge(deps_.layers_in_snapshots());
    for (const State state : {State::pending, State::complete}) {
      for (const ImageRecord& image : FL_TRY(records.images(state, cancel))) {
        chain_ids.insert_range(image.layers);
      }
    }
    return chain_ids;
  };
  const std::set<std::string> needed_at_first = FL_TRY(needed());
  for (const std::string& chain_id : layers) {
    if (needed_at_first.contains(chain_id)) {
      continue;
    }
    const VolumeStorage storage = stored.storage_of(chain_id);
    const auto layer_lock = FL_TRY(repositories_.lock_volume(storage, cancel));
    // A preload or a pull may have begun to use the layer since the first look.
    if (!FL_TRY(needed()).contains(chain_id)) {
      FL_TRY(storage.delete_version(0, cancel));
      FL_TRY(volume::abandon_build(repositories_, storage, cancel));
      FL_TRY(repositories_.is_copy(storage) ? storage.release_holds(std::nullopt, cancel) : Result<>());
      FL_TRY(repositories_.collect_garbage(storage, cancel));
    }
  }
  return {};
}

Result<StoredImages> Images::images_in(const volume::StorageLocation& location) {
  return StoredImages(FL_TRY(repositories_.open(location).transform_error(with_context(location.text()))));
}

}  // namespace feedline::image
