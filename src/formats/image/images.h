// Preloaded images. Each layer is a volume with one version, named by its chain ID.
//
// The daemon's own store has a record of every image that was preloaded on this machine, wherever its layers
// are. Those records and containerd's snapshots say which layers the machine keeps.
#pragma once

#include "base/mutex.h"
#include "formats/image/catalogue.h"
#include "formats/image/manifest.h"
#include "formats/image/provenance.h"
#include "formats/volume/store/stores.h"

namespace feedline::image {

/// A layer on one of this machine's disks.
struct LocalLayer {
  std::string folder;  ///< Of the store or the copy.
  std::string chain_id;
  volume::Version version;
};

/// Thread-safe.
class Images {
 public:
  struct Setup {
    volume::Stores& stores;
    std::optional<volume::Place> usual_store;
    std::function<std::set<std::string>()> in_snapshots;  ///< Chain IDs.
  };

  struct Preloaded {
    Summary image;
    std::size_t unpacked_layers = 0;
  };

  explicit Images(Setup setup) : setup_(std::move(setup)) {}

  Result<Preloaded> preload(const Request& request, volume::Tally& tally, const Cancel& cancel);

  /// Those of a store, or else those of this machine.
  Result<std::vector<Summary>> list(const Request& request, const Cancel& cancel);

  /// From this machine, and from the store if the request names one. Returns its whole name.
  Result<std::string> remove(const Request& request, const Cancel& cancel);

  /// Keeps layers from being freed until it is destroyed.
  std::shared_ptr<void> keep(std::vector<std::string> chain_ids);

  /// A layer that somebody is about to download.
  struct Pull {
    Reference image;  ///< Whose manifest the registry has given to the puller.
    std::string chain_id;
    std::string parent;  ///< The chain ID of the layer on which it is to lie. Empty for the lowest.
  };

  /// Looks on this machine, and then in the usual store, from which it brings the layer. It finds only a
  /// layer that a preloaded image of the same repository has on that parent.
  Result<std::optional<LocalLayer>> find_layer(const Pull& pull, const Cancel& cancel);

  /// Checks the index.
  Result<volume::Edition> open(const LocalLayer& layer, const Cancel& cancel);

  /// Frees the layers on this machine that no image and no snapshot has.
  Result<> collect(const Cancel& cancel);

 private:
  struct Work;

  Result<Catalogue> catalogue_of(const volume::Place& store);
  Result<> plan(Work& work, const Cancel& cancel);
  Result<> count_downloads(Work& work, const Cancel& cancel);
  Result<> make_layers(Work& work, const Cancel& cancel);
  Result<volume::Version> make_layer(Work& work, std::size_t number, const Cancel& cancel);
  Result<std::optional<LocalLayer>> find_here(const std::string& chain_id, const std::vector<Summary>& images,
                                              const Cancel& cancel);
  Result<bool> may_have(const Pull& pull, const Cancel& cancel);
  Result<> collect(const Catalogue& store, const Catalogue& records, const Cancel& cancel);

  const Setup setup_;
  Provenance provenance_;
  Mutex mutex_;
  std::multiset<std::string> kept_;  // Guarded by mutex_.
};

}  // namespace feedline::image
