#include "formats/image/images.h"

#include "formats/image/unpack.h"
#include "formats/volume/build/build.h"
#include "formats/volume/store/disk.h"

namespace feedline::image {
namespace {

using State = Catalogue::State;
using volume::Edition;
using volume::promptly;
using volume::Shelf;
using volume::Version;

volume::Place place_of(const Request& request) {
  return {.address = request.store.value_or({}), .caller = request.caller};
}

/// Nothing if the shelf has no version.
Result<std::optional<Version>> version_on(const Shelf& shelf, const Cancel& cancel) {
  const Result<Version> version = shelf.version(0, cancel);
  return !version && version.error().kind == ErrorKind::not_found ? std::nullopt
                                                                  : std::optional(FL_TRY(version));
}

/// Returns whether there was a record.
Result<bool> remove_records(const Catalogue& catalogue, const std::string& reference, const Cancel& cancel) {
  bool has_found = false;
  for (const State state : {State::whole, State::pending}) {
    for (const Summary& image :
         FL_TRY(promptly(cancel, [&](const Cancel& stop) { return catalogue.images(state, stop); }))) {
      FL_TRY(image.reference == reference ? catalogue.remove(image, state, cancel) : Result<>());
      has_found = has_found || image.reference == reference;
    }
  }
  return has_found;
}

}  // namespace

struct Images::Work {
  const Request& request;
  const Reference reference;
  const Platform platform;
  const Catalogue store;
  volume::Tally& tally;
  Registry registry{reference, request.caller, request.plain_http};
  std::optional<Summary> published;  // The store's record from before.
  std::vector<Layer> layers;
  LayerTree::Lower lower;
  Preloaded result;
};

Result<Images::Preloaded> Images::preload(const Request& request, volume::Tally& tally,
                                          const Cancel& cancel) {
  Work work{.request = request,
            .reference = FL_TRY(parse_reference(request.reference)),
            .platform = FL_TRY(parse_platform(request.platform).transform_error(about("--platform"))),
            .store = FL_TRY(catalogue_of(place_of(request))),
            .tally = tally};
  FL_TRY(plan(work, cancel));
  Summary& image = work.result.image;
  const Catalogue own = FL_TRY(catalogue_of({}));
  // A store that has the image is only read, so it may be read-only.
  const bool publishes = request.store && work.published.value_or({}).digest != image.digest;
  const auto note = [&](State state) {
    return (publishes ? work.store.put(image, state, cancel) : Result<>()).and_then([&] {
      return own.put(image, state, cancel);
    });
  };
  std::shared_ptr<void> kept = keep(image.layers);
  FL_TRY(note(State::pending));
  const Result<> made = make_layers(work, cancel).and_then([&] { return note(State::whole); });
  work.lower.clear();
  kept.reset();
  if (made || !volume::is_interruption(made.error())) {
    // What these fail to clear away goes with the next removal.
    std::ignore = own.remove(image, State::pending, cancel).and_then([&] { return collect(cancel); });
    if (publishes && work.store.remove(image, State::pending, cancel) && (!made || work.published)) {
      std::ignore = collect(work.store, work.store, cancel);
    }
  }
  return made.transform([&] { return work.result; });
}

Result<> Images::plan(Work& work, const Cancel& cancel) {
  Summary& image = work.result.image;
  image = {.reference = work.reference.text(),
           .platform = work.platform.text(),
           .store = place_of(work.request).text(),
           .created = WallClock::now()};
  const Result<Summary> published = promptly(
      cancel, [&](const Cancel& stop) { return work.store.find(image.reference, image.platform, stop); });
  if (published || published.error().kind != ErrorKind::not_found) {
    work.published = FL_TRY(published.transform_error(about(image.store)));
    provenance_.note(*work.published);
  }
  Result<Manifest> manifest = resolve(work.registry, work.reference, work.platform, cancel);
  if (!manifest && is_outage(manifest.error()) && work.published && work.request.store) {
    image.digest = work.published->digest;
    image.layers = work.published->layers;
    return {};
  }
  image.digest = FL_TRY(manifest).digest;
  work.layers = std::move(manifest->layers);
  for (const Layer& layer : work.layers) {
    image.layers.push_back(layer.chain_id);
  }
  return {};
}

Result<> Images::count_downloads(Work& work, const Cancel& cancel) {
  bool has_read_records = false;
  for (const Layer& layer : work.layers) {
    const auto is_known = [&] { return provenance_.parent_of(work.reference, layer.chain_id).has_value(); };
    const bool is_stored = FL_TRY(version_on(work.store.shelf_of(layer.chain_id), cancel)).has_value();
    if (is_stored && !is_known() && !std::exchange(has_read_records, true)) {
      // Records that can't be read only cost a download.
      for (const Summary& image : work.store.images(State::whole, cancel).value_or({})) {
        provenance_.note(image);
      }
    }
    work.tally.bytes += is_stored && is_known() ? 0 : layer.size;
  }
  work.tally.surveyed = true;
  return {};
}

Result<> Images::make_layers(Work& work, const Cancel& cancel) {
  Summary& image = work.result.image;
  FL_TRY(count_downloads(work, cancel));
  for (std::size_t number = 0; number < image.layers.size(); ++number) {
    const Shelf shelf = work.store.shelf_of(image.layers[number]);
    const auto about_layer = about(format_text("layer {} of {}{}", number + 1, image.layers.size(),
                                               work.layers.empty() ? "" : ", " + work.layers[number].digest));
    const Version version = FL_TRY(make_layer(work, number, cancel).transform_error(about_layer));
    const Edition edition = FL_TRY(setup_.stores.open(shelf, version, cancel).transform_error(about_layer));
    FL_TRY(setup_.stores.bring(edition, volume::Stores::Trust::what_is_whole, work.tally, cancel)
               .transform_error(about_layer));
    work.lower.push_back(edition.index);
    image.files += version.files;
    image.bytes += version.bytes;
  }
  return {};
}

Result<Version> Images::make_layer(Work& work, std::size_t number, const Cancel& cancel) {
  const std::vector<std::string>& chain_ids = work.result.image.layers;
  const Shelf shelf = work.store.shelf_of(chain_ids[number]);
  const volume::Turns::Turn turn = FL_TRY(setup_.stores.turns().take(shelf.id(), cancel));
  std::optional<Version> version = FL_TRY(version_on(shelf, cancel));
  if (version && provenance_.parent_of(work.reference, chain_ids[number])) {
    return *version;
  }
  if (work.layers.empty()) {
    return fail(ErrorKind::unavailable, "the store lacks it, and the registry can't be reached");
  }
  const Unpacking job{.registry = work.registry,
                      .layer = work.layers[number],
                      .lower = work.lower,
                      .limit = work.request.max_layer_bytes,
                      .tally = work.tally};
  const auto fill = [&](volume::Packer& packer, volume::IndexWriter& writer) {
    return unpack_layer(job, packer, writer, cancel);
  };
  const auto only_one = [](const std::optional<Version>& newest, std::uint32_t, const Version&) {
    return newest ? 0U : 1U;
  };
  if (version) {
    // It came from another repository, and any image's configuration can list its ID.
    FL_TRY(verify_layer(job, cancel));
  } else {
    ++work.result.unpacked_layers;
    version = FL_TRY(volume::build(setup_.stores, shelf, nullptr, fill, only_one, cancel)).version;
  }
  provenance_.note(work.reference, chain_ids[number], number > 0 ? chain_ids[number - 1] : "");
  return *version;
}

Result<std::vector<Summary>> Images::list(const Request& request, const Cancel& cancel) {
  const Catalogue catalogue = FL_TRY(catalogue_of(place_of(request)));
  return promptly(cancel, [&](const Cancel& stop) { return catalogue.images(State::whole, stop); });
}

Result<std::string> Images::remove(const Request& request, const Cancel& cancel) {
  std::string reference = FL_TRY(parse_reference(request.reference)).text();
  bool has_found = FL_TRY(remove_records(FL_TRY(catalogue_of({})), reference, cancel));
  FL_TRY(collect(cancel));
  if (request.store) {
    const Catalogue store = FL_TRY(catalogue_of(place_of(request)));
    has_found = FL_TRY(remove_records(store, reference, cancel)) || has_found;
    FL_TRY(collect(store, store, cancel));
  }
  if (!has_found) {
    return fail(ErrorKind::not_found, "{} is not preloaded. `feedline image list` shows those that are",
                reference);
  }
  return reference;
}

std::shared_ptr<void> Images::keep(std::vector<std::string> chain_ids) {
  const MutexLock lock(mutex_);
  kept_.insert_range(chain_ids);
  return {this, [chain_ids = std::move(chain_ids)](Images* self) {
            const MutexLock ending(self->mutex_);
            for (const std::string& chain_id : chain_ids) {
              self->kept_.erase(self->kept_.find(chain_id));
            }
          }};
}

Result<std::optional<LocalLayer>> Images::find_here(const std::string& chain_id,
                                                    const std::vector<Summary>& images,
                                                    const Cancel& cancel) {
  std::vector<std::string> folders = setup_.stores.own_folders();
  for (const Summary& image : images) {
    if (const Result<Address> store = parse_address(image.store);
        store && store->scheme == "file" && volume::is_on_own_disk('/' + store->path)) {
      folders.push_back('/' + store->path);
    }
  }
  for (const std::string& folder : folders) {
    const Shelf shelf = Catalogue(setup_.stores.open_folder(folder)).shelf_of(chain_id);
    const volume::Turns::Turn turn = FL_TRY(setup_.stores.turns().take(shelf.id(), cancel));
    if (const std::optional<Version> version = FL_TRY(version_on(shelf, cancel))) {
      return LocalLayer{.folder = folder, .chain_id = chain_id, .version = *version};
    }
  }
  return std::nullopt;
}

Result<bool> Images::may_have(const Pull& pull, const Cancel& cancel) {
  const auto parent = [&] { return provenance_.parent_of(pull.image, pull.chain_id); };
  if (!parent() && setup_.usual_store) {
    const Catalogue store = FL_TRY(catalogue_of(*setup_.usual_store));
    // Most Pods name their image as it was preloaded, and then one record is enough.
    const std::string platform = FL_TRY(parse_platform("")).text();
    if (const Result<Summary> named = promptly(
            cancel, [&](const Cancel& stop) { return store.find(pull.image.text(), platform, stop); })) {
      provenance_.note(*named);
    }
    if (!parent()) {
      for (const Summary& image :
           FL_TRY(promptly(cancel, [&](const Cancel& stop) { return store.images(State::whole, stop); }))) {
        provenance_.note(image);
      }
    }
  }
  return parent() == pull.parent;
}

Result<std::optional<LocalLayer>> Images::find_layer(const Pull& pull, const Cancel& cancel) {
  const std::string& chain_id = pull.chain_id;
  if (!is_digest(chain_id)) {
    return std::nullopt;
  }
  const std::vector<Summary> images = FL_TRY(FL_TRY(catalogue_of({})).images(State::whole, cancel));
  for (const Summary& image : images) {
    provenance_.note(image);
  }
  if (std::optional<LocalLayer> here = FL_TRY(find_here(chain_id, images, cancel))) {
    return FL_TRY(may_have(pull, cancel)) ? here : std::nullopt;
  }
  if (!setup_.usual_store) {
    return std::nullopt;
  }
  const Shelf shelf = FL_TRY(catalogue_of(*setup_.usual_store)).shelf_of(chain_id);
  const std::optional<Version> version =
      FL_TRY(promptly(cancel, [&](const Cancel& stop) { return version_on(shelf, stop); }));
  if (!version || !FL_TRY(may_have(pull, cancel))) {
    return std::nullopt;
  }
  const Edition edition = FL_TRY(setup_.stores.open(shelf, *version, cancel));
  volume::Tally tally;
  FL_TRY(setup_.stores.bring(edition, volume::Stores::Trust::what_is_whole, tally, cancel));
  return LocalLayer{.folder = edition.local.depot().path_of(""), .chain_id = chain_id, .version = *version};
}

Result<Edition> Images::open(const LocalLayer& layer, const Cancel& cancel) {
  const Shelf shelf = Catalogue(setup_.stores.open_folder(layer.folder)).shelf_of(layer.chain_id);
  Edition edition = FL_TRY(setup_.stores.open(shelf, layer.version, cancel));
  FL_TRY(edition.check_here());
  return edition;
}

Result<> Images::collect(const Cancel& cancel) {
  for (const std::string& folder : setup_.stores.own_folders()) {
    FL_TRY(collect(Catalogue(setup_.stores.open_folder(folder)), FL_TRY(catalogue_of({})), cancel));
  }
  return {};
}

/// The layers are listed first. A preload notes them before it makes them, so a new one is in the records.
Result<> Images::collect(const Catalogue& store, const Catalogue& records, const Cancel& cancel) {
  const std::vector<std::string> layers = FL_TRY(store.layers(cancel));
  const auto needed = [&] -> Result<std::set<std::string>> {
    MutexLock lock(mutex_);
    std::set<std::string> chain_ids(kept_.begin(), kept_.end());
    lock.unlock();
    chain_ids.merge(setup_.in_snapshots());
    for (const State state : {State::pending, State::whole}) {
      for (const Summary& image : FL_TRY(records.images(state, cancel))) {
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
    const Shelf shelf = store.shelf_of(chain_id);
    const volume::Turns::Turn turn = FL_TRY(setup_.stores.turns().take(shelf.id(), cancel));
    if (!FL_TRY(needed()).contains(chain_id)) {
      FL_TRY(shelf.withdraw(0, cancel));
      FL_TRY(volume::abandon_build(setup_.stores, shelf, cancel));
      for (const volume::Hold& hold :
           setup_.stores.is_copy(shelf) ? FL_TRY(shelf.holds(cancel)) : std::vector<volume::Hold>()) {
        FL_TRY(shelf.release(hold, cancel));
      }
      FL_TRY(setup_.stores.sweep(shelf, cancel));
    }
  }
  return {};
}

Result<Catalogue> Images::catalogue_of(const volume::Place& store) {
  return Catalogue(FL_TRY(setup_.stores.open(store).transform_error(about(store.text()))));
}

}  // namespace feedline::image
