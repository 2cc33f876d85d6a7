#include "volumes/volumes.h"

#include "net/tenant.h"
#include "volumes/build/seal_source.h"
#include "volumes/repository/version_verifier.h"

namespace feedline::volume {
namespace {

constexpr std::string_view kVolumesPrefix = "volumes/";

/// Adds to an error the repository in which the volume was looked for.
auto about_repository(const StorageLocation& store) {
  return [&store](Error error) {
    if (error.kind == ErrorKind::not_found) {
      error.message +=
          store.is_local()
              ? " on this machine. `feedline volume list` shows them, and --store names another place"
              : format_text(" in {0}. `feedline volume list --store {0}` shows them", store.text());
      return error;
    }
    return store.is_local() ? error : with_context(store.text())(std::move(error));
  };
}

Result<> check_outside_source(const VolumeStorage& storage, const StorageLocation& store,
                              const SourceAddress& source, const std::string& own_folder) {
  const SourceAddress& home = store.address;
  const bool is_within_source = (source.scheme == "file" && is_within(trim(own_folder, "/"), source.path)) ||
                                (source.scheme == home.scheme && source.bucket == home.bucket &&
                                 is_within(join_path(home.path, trim(storage.prefix(), "/")), source.path));
  if (is_within_source) {
    return fail(ErrorKind::usage,
                "{} holds the store or the cache, so it would change as it is sealed. Keep them apart",
                source.text());
  }
  return {};
}

Result<std::uint32_t> already_exists(const std::string& name) {
  return fail(ErrorKind::exists, "it exists already. `feedline volume update {}` makes its next version",
              name);
}

}  // namespace

Result<Volumes::SealResult> Volumes::create(const VolumeRequest& request, const SourceAddress& source,
                                            std::uint64_t command, JobProgress& progress,
                                            const Cancel& cancel) {
  const std::string& name = request.volume.name;
  const ResolvedVolume found =
      FL_TRY(resolve_in({.address = request.store.value_or({}), .caller = request.caller}, name));
  const auto lock = FL_TRY(deps_.repositories.lock_volume(found.storage, cancel));
  for (const ResolvedVolume& where : {found, FL_TRY(resolve_in({}, name))}) {
    const Result<VersionRecord> there =
        with_short_timeout(cancel, [&](const Cancel& stop) { return where.storage.version(0, stop); });
    if (there && there->command == command) {
      return remember_addresses(found, name, source).transform([&] {
        return SealResult{.built = {.version = *there}, .is_new = true};
      });
    }
    if (there || there.error().kind != ErrorKind::not_found) {
      return std::unexpected(there ? already_exists(name).error()
                                   : about_repository(where.location)(there.error()));
    }
  }
  SealResult sealed = FL_TRY(
      seal_into(found, nullptr, {.address = source, .caller = request.caller}, command, progress, cancel));
  FL_TRY(sealed.is_new ? 0 : already_exists(name));
  FL_TRY(remember_addresses(found, name, source));
  return sealed;
}

Result<Volumes::SealResult> Volumes::update(const VolumeRequest& request,
                                            const std::optional<SourceAddress>& source, std::uint64_t command,
                                            JobProgress& progress, const Cancel& cancel) {
  const ResolvedVolume found = FL_TRY(resolve(request));
  const auto lock = FL_TRY(deps_.repositories.lock_volume(found.storage, cancel));
  const auto newest = [&](const Cancel& stop) { return found.storage.version(0, stop); };
  const VersionRecord version =
      FL_TRY(with_short_timeout(cancel, newest).transform_error(about_repository(found.location)));
  const StorageLocation from{.address = source ? *source : FL_TRY(source_of(found, version)),
                             .caller = request.caller};
  SealResult sealed{.built = {.version = version}, .is_new = true};
  if (version.command != command) {
    const OpenVersion base = FL_TRY(deps_.repositories.open(found.storage, version, cancel));
    sealed = FL_TRY(seal_into(found, &base, from, command, progress, cancel));
  }
  FL_TRY(remember_addresses(found, request.volume.name, from.address));
  return sealed;
}

Result<Volumes::SealResult> Volumes::seal_into(const ResolvedVolume& found, const OpenVersion* base,
                                               const StorageLocation& source, std::uint64_t command,
                                               JobProgress& progress, const Cancel& cancel) {
  FL_TRY(check_outside_source(found.storage, found.location, source.address, deps_.repositories.folder()));
  const auto about_source = with_context(source.text());
  const std::shared_ptr<View> view = FL_TRY(deps_.open_source_view(source, cancel));
  const std::uint64_t fingerprint =
      FL_TRY(scan_source(view->walker(), view->root(), progress, cancel).transform_error(about_source));
  if (base != nullptr && base->version.fingerprint == fingerprint) {
    return SealResult{.built = {.version = base->version}};
  }
  const auto has_source_changed = [&] -> Result<bool> {
    const std::shared_ptr<View> fresh = FL_TRY(deps_.open_source_view(source, cancel));
    JobProgress ignored;
    return FL_TRY(scan_source(fresh->walker(), fresh->root(), ignored, cancel)) != fingerprint;
  };
  const WriteTree fill = [&](PiecePacker& packer, IndexWriter& writer) -> Result<VersionRecord> {
    const SealJob job{.source = view->source(),
                      .walker = view->walker(),
                      .scheduler = view->scheduler(),
                      .counters = view->cache().counters(),
                      .origin = view->origin(),
                      .root = view->root(),
                      .base = base != nullptr ? base->index.get() : nullptr,
                      .packer = packer,
                      .writer = writer,
                      .window = deps_.repositories.window_bytes(),
                      .progress = progress};
    const Result<std::uint64_t> sealed = seal_source(job, cancel);
    if (sealed ? *sealed != fingerprint || FL_TRY(has_source_changed())
               : sealed.error().kind == ErrorKind::stale) {
      return fail(ErrorKind::stale,
                  "{} changed while it was being sealed{}. Nothing was published. Run it again, and it goes "
                  "on from here",
                  source.text(), sealed ? "" : " (" + sealed.error().message + ')');
    }
    return VersionRecord{.source = source.text(),
                         .fingerprint = FL_TRY(sealed),
                         .files = progress.files,
                         .bytes = progress.bytes,
                         .command = command};
  };
  const ChooseNumber choose_number = [&](const std::optional<VersionRecord>& newest, std::uint32_t last,
                                         const VersionRecord& built) {
    return newest && (base == nullptr || newest->fingerprint == built.fingerprint) ? 0 : last + 1;
  };
  const BuildResult built =
      FL_TRY(build_version(deps_.repositories, found.storage, base, fill, choose_number, cancel));
  return SealResult{.built = built, .is_new = built.version.command == command};
}

/// Anyone who can write to the repository can write a version record. So the source that a record names must
/// not make this machine read its own files, or call an arbitrary server, and store the result in the
/// repository.
Result<SourceAddress> Volumes::source_of(const ResolvedVolume& found, const VersionRecord& version) {
  const KnownAddresses::Addresses pages = FL_TRY(deps_.known_addresses.read());
  const auto known = pages.sources.find(found.storage.id());
  if (known != pages.sources.end() && known->second.text() == version.source) {
    return known->second;
  }
  const std::string scheme = lower_case(version.source.substr(0, version.source.find(':')));
  if (!found.location.is_local() && scheme != "s3" && scheme != "gs" && scheme != "az" && scheme != "hf") {
    return fail(ErrorKind::failed,
                "it was made elsewhere, from {}. To read that here, name it after the volume",
                printable(version.source));
  }
  return parse_address(version.source);
}

Result<Volumes::ListResult> Volumes::list(const std::optional<SourceAddress>& store, const Caller& caller,
                                          const Cancel& cancel) {
  ListResult listing;
  if (store) {
    FL_TRY(list_repository({.address = *store, .caller = caller}, std::nullopt, listing, cancel)
               .transform_error(with_context(store->text())));
    return listing;
  }
  FL_TRY(list_repository({}, std::nullopt, listing, cancel));
  std::vector<std::pair<std::optional<std::string>, SourceAddress>> others;
  if (deps_.default_repository) {
    others.emplace_back(std::nullopt, *deps_.default_repository);
  }
  for (const auto& [name, address] : FL_TRY(deps_.known_addresses.read()).stores) {
    if (address != deps_.default_repository) {
      others.emplace_back(name, address);
    }
  }
  std::set<std::string> failed;
  for (const auto& [name, address] : others) {
    const Result<> listed =
        failed.contains(address.text())
            ? Result<>()
            : list_repository({.address = address, .caller = caller}, name, listing, cancel);
    if (!listed) {
      failed.insert(address.text());
      listing.problems.push_back(with_context(address.text())(listed.error()).message);
    }
  }
  std::ranges::stable_sort(listing.versions, {}, &VersionSummary::name);
  return listing;
}

Result<> Volumes::list_repository(const StorageLocation& store, std::optional<std::string> name,
                                  ListResult& out, const Cancel& cancel) {
  const std::shared_ptr<Repository> repository = FL_TRY(deps_.repositories.open(store));
  const auto names = [&](const Cancel& stop) { return repository->list(std::string(kVolumesPrefix), stop); };
  for (const std::string& folder :
       name ? std::vector{*name + '/'} : FL_TRY(with_short_timeout(cancel, names))) {
    if (parse_name(folder, "volume").value_or("") + '/' != folder) {
      continue;
    }
    const VolumeStorage storage(repository, std::string(kVolumesPrefix) + folder);
    const std::vector<VersionRecord> here = FL_TRY(deps_.repositories.local_of(storage).versions(cancel));
    for (const VersionRecord& version :
         FL_TRY(with_short_timeout(cancel, [&](const Cancel& stop) { return storage.versions(stop); }))) {
      out.versions.push_back({.name = std::string(trim(folder, "/")),
                              .store = store.text(),
                              .version = version,
                              .is_here = std::ranges::contains(here, version.build, &VersionRecord::build)});
    }
  }
  return {};
}

Result<std::pair<std::size_t, std::uint64_t>> Volumes::verify(const VolumeRequest& request,
                                                              JobProgress& progress, const Cancel& cancel) {
  const ResolvedVolume found = FL_TRY(resolve(request));
  const auto ask = [&](const Cancel& stop) { return found.storage.version(request.volume.number, stop); };
  std::vector<VersionRecord> versions{
      FL_TRY(with_short_timeout(cancel, ask).transform_error(about_repository(found.location)))};
  if (request.volume.number == 0) {
    versions = FL_TRY(found.storage.versions(cancel));
  }
  std::uint64_t repaired = 0;
  VersionVerifier verification;
  for (const VersionRecord& version : versions) {
    const auto about_version = with_context(format_text("version {}", version.number));
    const OpenVersion opened = FL_TRY(
        deps_.repositories.open_verified(found.storage, version, cancel).transform_error(about_version));
    FL_TRY(verification.check(opened, progress, cancel).transform_error(about_version));
    if (opened.is_copied() &&
        opened.local.version(version.number, cancel).value_or({}).build == version.build) {
      repaired += FL_TRY(deps_.repositories.download(opened, Repositories::Trust::nothing, progress, cancel));
    }
  }
  return std::pair(versions.size(), repaired);
}

Result<GcResult> Volumes::remove(const VolumeRequest& request, const Cancel& cancel) {
  const auto& [name, number] = request.volume;
  const ResolvedVolume found = FL_TRY(resolve(request));
  const VolumeStorage& storage = found.storage;
  FL_TRY(with_short_timeout(cancel, [&](const Cancel& stop) {
           return storage.version_numbers(stop);
         }).transform_error(about_repository(found.location)));
  const auto lock = FL_TRY(deps_.repositories.lock_volume(storage, cancel));
  const bool was_building = number == 0 && FL_TRY(abandon_build(deps_.repositories, storage, cancel));
  const bool had_bytes = !FL_TRY(storage.repository().list(storage.prefix() + "data/", cancel)).empty();
  const std::size_t withdrawn = FL_TRY(storage.delete_version(number, cancel));
  FL_TRY(deps_.repositories.drop_copy(storage, number, cancel));
  GcResult gc = FL_TRY(deps_.repositories.collect_garbage(storage, cancel)
                           .transform_error(with_context("it is deleted, but its space is not freed")));
  if (gc.is_empty) {
    bool was_known = false;
    FL_TRY(deps_.known_addresses.update([&](KnownAddresses::Addresses& pages) {
      pages.sources.erase(storage.id());
      was_known = std::erase_if(pages.stores, [&](const auto& entry) {
                    return entry.first == name && entry.second == found.location.address;
                  }) > 0;
    }));
    if (was_known) {
      deps_.on_repository_changed(name, std::nullopt);
    }
  }
  if (withdrawn == 0 && !was_building && (number != 0 || !had_bytes)) {
    return std::unexpected(about_repository(found.location)(
        storage.version(number, cancel).error_or(Error{.message = "it has appeared just now"})));
  }
  return gc;
}

Result<LocatedVolume> Volumes::locate(const VolumeRequest& request, const Cancel& cancel) {
  return locate(FL_TRY(resolve(request)), request, cancel);
}

Result<LocatedVolume> Volumes::locate(const ResolvedVolume& found, const VolumeRequest& request,
                                      const Cancel& cancel) {
  const VersionRecord version =
      FL_TRY(deps_.repositories.find_version(found.storage, request.volume.number, cancel)
                 .transform_error(about_repository(found.location)));
  const OpenVersion opened = FL_TRY(deps_.repositories.open(found.storage, version, cancel));
  const Result<> here = opened.check_complete();
  FL_TRY(opened.is_copied() ? Result<>() : here);
  const bool is_owners = tenant_in(request.caller.environment).empty();
  FL_TRY(request.store && is_owners ? remember_addresses(found, request.volume.name, std::nullopt)
                                    : Result<>());
  return LocatedVolume{.store = found.location,
                       .name = request.volume.name,
                       .version = version,
                       .files = opened.kernel_files(),
                       .is_here = here && opened.check_changed_files(cancel)};
}

Result<OpenVersion> Volumes::open(const LocatedVolume& located, const Cancel& cancel) {
  return deps_.repositories.open(FL_TRY(resolve_in(located.store, located.name)).storage, located.version,
                                 cancel);
}

Result<VersionRecord> Volumes::preload(const VolumeRequest& request, JobProgress& progress,
                                       const Cancel& cancel) {
  const ResolvedVolume found = FL_TRY(resolve(request));
  VersionRecord version = FL_TRY(locate(found, request, cancel)).version;
  progress.files = version.files;
  FL_TRY(deps_.repositories.download(FL_TRY(deps_.repositories.open(found.storage, version, cancel)),
                                     Repositories::Trust::complete_copies, progress, cancel));
  return version;
}

Result<GcResult> Volumes::evict(const VolumeRequest& request, const Cancel& cancel) {
  const ResolvedVolume found = FL_TRY(resolve(request));
  if (found.storage.repository().is_in_place()) {
    FL_TRY(found.storage.version(request.volume.number, cancel)
               .transform_error(about_repository(found.location)));
    return fail(
        ErrorKind::failed,
        "this machine has no copy of it, only the volume itself. `feedline volume delete` removes that");
  }
  return deps_.repositories.drop_copy(found.storage, request.volume.number, cancel);
}

Result<> Volumes::set_repository_of(const std::string& name, const std::optional<SourceAddress>& store) {
  return deps_.known_addresses.update([&](KnownAddresses::Addresses& pages) {
    if (store) {
      pages.stores[name] = *store;
    } else {
      std::erase_if(pages.stores,
                    [&](const auto& entry) { return entry.first == name && entry.second.scheme != "file"; });
    }
  });
}

Result<Volumes::ResolvedVolume> Volumes::resolve_in(StorageLocation store, const std::string& name) {
  const std::shared_ptr<Repository> repository =
      FL_TRY(deps_.repositories.open(store).transform_error(with_context(store.text())));
  store.identity = repository->identity();
  return ResolvedVolume{.location = std::move(store),
                        .storage = VolumeStorage(repository, format_text("{}{}/", kVolumesPrefix, name))};
}

Result<Volumes::ResolvedVolume> Volumes::resolve(const VolumeRequest& request) {
  const std::string& name = request.volume.name;
  std::optional<SourceAddress> store = request.store;
  if (!store && FL_TRY(FL_TRY(resolve_in({}, name)).storage.version_numbers(never_cancel)).existing.empty()) {
    const KnownAddresses::Addresses pages = FL_TRY(deps_.known_addresses.read());
    const auto known = pages.stores.find(name);
    store = known != pages.stores.end() ? known->second : deps_.default_repository;
  }
  return resolve_in({.address = store.value_or({}), .caller = request.caller}, name);
}

Result<> Volumes::remember_addresses(const ResolvedVolume& found, const std::string& name,
                                     const std::optional<SourceAddress>& source) {
  bool is_news = false;
  FL_TRY(deps_.known_addresses.update([&](KnownAddresses::Addresses& pages) {
    if (!found.location.is_local()) {
      is_news = std::exchange(pages.stores[name], found.location.address) != found.location.address;
    }
    if (source) {
      pages.sources[found.storage.id()] = *source;
    }
  }));
  if (is_news && !found.storage.repository().is_folder()) {
    deps_.on_repository_changed(name, found.location.address);
  }
  return {};
}

}  // namespace feedline::volume
