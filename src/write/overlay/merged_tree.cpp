#include "write/overlay/merged_tree.h"

#include "sources/escaped_names.h"

namespace feedline::writing {

Result<LookupResult> MergedTree::look_up(InodeId parent, const std::string& name, const Cancel& cancel) {
  Lock lock(ledger_.mutex, std::defer_lock);
  return show(FL_TRY(locate(lock, parent, name, cancel)));
}

Result<> MergedTree::list(InodeId folder, std::uint64_t after, const FolderSink& sink, const Cancel& cancel) {
  for (;;) {
    const std::string prefix = FL_TRY(prefix_of(folder));
    const TimedListing listed = FL_TRY(ledger_.view.walker().visit_after(prefix, after, cancel));
    const Lock lock(ledger_.mutex);
    if (prefix_of(folder) == prefix) {
      if (after == 0) {
        ledger_.settle_folder(prefix, newest(prefix, listed).time);
      }
      return for_each(prefix, listed, after, [&](std::uint64_t position, ResolvedPath& spot) -> Result<bool> {
        if (!sink.has_room(spot.entry->name)) {
          return false;
        }
        spot.parent = folder;
        sink.add(FL_TRY(show(spot)), position);
        return true;
      });
    }
  }
}

Result<MergedTree::Sighting> MergedTree::sight(InodeId parent, const std::string& name,
                                               const Cancel& cancel) {
  Lock lock(ledger_.mutex);
  Sighting sighting{.parent = parent,
                    .prefix = FL_TRY(prefix_of(parent)),
                    .name = name,
                    .settlements = ledger_.settlements};
  if (const OverlayEntry* known = ledger_.find_entry(sighting.prefix + name);
      known == nullptr || Overlay::is_idle(*known)) {
    lock.unlock();
    sighting.found = FL_TRY(catalog_.look_up(sighting.prefix, name, cancel));
  }
  return sighting;
}

Result<ResolvedPath> MergedTree::locate(Lock& lock, InodeId parent, const std::string& name,
                                        const Cancel& cancel) {
  for (;; lock.unlock()) {
    const Sighting sighting = FL_TRY(sight(parent, name, cancel));
    lock.lock();
    if (std::optional<ResolvedPath> spot = confirm(sighting)) {
      return *std::move(spot);
    }
  }
}

std::optional<ResolvedPath> MergedTree::confirm(const Sighting& sighting) {
  ResolvedPath spot{.parent = sighting.parent, .path = sighting.prefix + sighting.name};
  std::optional<Catalog::ResolvedName> found = sighting.found;
  OverlayEntry* name = ledger_.find_entry(spot.path);
  if (prefix_of(sighting.parent) != sighting.prefix || (!found && name == nullptr)) {
    return std::nullopt;
  }
  if (found && ledger_.settlements != sighting.settlements) {
    if (const TimedListing listed = catalog_.last_listing(sighting.prefix);
        listed.listing && listed.time != found->time) {
      if (listed.time == WallTime() && name == nullptr && found->valid_for > 0s) {
        return std::nullopt;  // It was expired, because it is wrong about a name that was withdrawn.
      }
      if (listed.time > found->time) {
        found = {.entry = listed.listing->find(sighting.name),
                 .valid_for = catalog_.valid_for(listed.time),
                 .time = listed.time};
      }
    }
  }

  if (name != nullptr && !(found && ledger_.settle(*name, found->time))) {
    spot.file = name->file;
    spot.entry = spot.file ? std::optional(Overlay::entry_of(*spot.file)) : std::nullopt;
    spot.valid_for = catalog_.valid_for(WallClock::now());
    return spot;
  }
  spot.entry = found->entry;
  spot.valid_for = found->valid_for;
  // A folder is there for what we have put in it, even while the source has nothing beneath it.
  if (const OverlayFolder* beneath = spot.entry ? nullptr : ledger_.find_folder(spot.path + '/');
      beneath != nullptr && beneath->live > 0) {
    spot.entry = {.name = sighting.name, .kind = EntryKind::folder};
  }
  return spot;
}

Result<LookupResult> MergedTree::show(const ResolvedPath& spot) {
  if (!spot.entry) {
    return LookupResult{.valid_for = spot.valid_for};
  }
  InodeTable& nodes = ledger_.nodes;
  LookupResult shown{.entry = *spot.entry, .valid_for = spot.valid_for};
  if (!spot.file || spot.file->kind == EntryKind::folder) {
    shown.id = FL_TRY(nodes.add_lookup(spot.parent, shown.entry));
    shown.entry.modified = nodes.modified(shown.id);
  } else if (nodes.add_lookup_by_id(spot.file->inode)) {
    shown.id = spot.file->inode;
    if (nodes.child(spot.parent, shown.entry.name) != shown.id) {
      ledger_.align(*spot.file);
    }
  } else {
    nodes.unlink_name(nodes.child(spot.parent, shown.entry.name));
    shown.id = FL_TRY(nodes.add_lookup(spot.parent, shown.entry));
    ledger_.bind(spot.file, shown.id);
    ledger_.rows.record(*spot.file);
    FL_TRY(ledger_.save());
  }
  return shown;
}

std::shared_ptr<OverlayFile> MergedTree::file_at(const ResolvedPath& spot) {
  if (spot.file || !spot.entry) {
    return spot.file;
  }
  const InodeId id = ledger_.node_at(spot.path);
  const std::optional<Inode> node = ledger_.nodes.find(id);
  const bool is_its_node =
      node && node->entry.kind == spot.entry->kind && node->entry.version == spot.entry->version;
  if (!is_its_node) {
    ledger_.nodes.unlink_name(id);
  }
  return ledger_.take_up(spot.path, *spot.entry, is_its_node ? id : 0);
}

Result<> MergedTree::for_each(const std::string& prefix, const TimedListing& fetched, std::uint64_t after,
                              const Visitor& visit) {
  const TimedListing listed = newest(prefix, fetched);
  const Listing& listing = *listed.listing;
  const Duration listed_for = catalog_.valid_for(listed.time);
  const Duration ours_for = catalog_.valid_for(WallClock::now());
  const OverlayFolder none;
  const OverlayFolder* folder = ledger_.find_folder(prefix);
  const auto& names = (folder != nullptr ? *folder : none).names;

  auto ours = names.lower_bound({after + 1, ""});
  for (std::size_t index = listing.index_after(after); ours != names.end() || index < listing.size();) {
    const auto theirs = index < listing.size() ? std::pair(listing.position_at(index), listing.name_at(index))
                                               : std::pair(UINT64_MAX, std::string_view());
    const auto order = ours == names.end()
                           ? std::strong_ordering::greater
                           : std::pair(ours->first.first, std::string_view(ours->first.second)) <=> theirs;
    ResolvedPath spot;
    std::uint64_t position = theirs.first;
    if (std::is_lteq(order)) {
      position = ours->first.first;
      spot = {.path = ours->second.path, .file = ours->second.file, .valid_for = ours_for};
      spot.entry = spot.file ? std::optional(Overlay::entry_of(*spot.file)) : std::nullopt;
    } else {
      spot = {
          .path = prefix + std::string(theirs.second), .entry = listing.at(index), .valid_for = listed_for};
    }
    index += std::is_gteq(order) ? 1 : 0;
    std::advance(ours, std::is_lteq(order) ? 1 : 0);
    if (spot.entry && !FL_TRY(visit(position, spot))) {
      break;
    }
  }
  return {};
}

bool MergedTree::is_empty(const std::string& prefix, const TimedListing& fetched) {
  const OverlayFolder* folder = ledger_.find_folder(prefix);
  if (folder != nullptr && folder->live > 0) {
    return false;
  }
  bool empty = newest(prefix, fetched).listing->size() <= (folder != nullptr ? folder->names.size() : 0);
  if (empty) {
    std::ignore = for_each(prefix, fetched, 0, [&](std::uint64_t, ResolvedPath&) { return empty = false; });
  }
  return empty;
}

Result<> MergedTree::check_other_path(const std::string& path, EntryKind kind) {
  if (kind == EntryKind::folder) {
    return {};
  }
  const std::string other = other_path_of(path, kind == EntryKind::link);
  bool is_in_use = false;
  if (const OverlayEntry* known = ledger_.find_entry(other)) {
    const bool may_be_stored = known->stored.kind == kind && (known->stored.exists || !known->lane.empty());
    is_in_use = (known->file && known->file->kind == kind) || may_be_stored;
  } else if (const TimedListing listed = catalog_.last_listing(std::string(parent_prefix(other)));
             listed.listing) {
    const std::optional<ListingEntry> entry =
        listed.listing->find(WorkspaceState::listing_key_of(other).second);
    is_in_use = entry && entry->kind == kind;
  }
  return is_in_use ? fail(ErrorKind::exists, "its key is shown as {}", printable(other)) : Result<>();
}

Result<std::string> MergedTree::prefix_of(InodeId folder) {
  const std::optional<Inode> node = ledger_.nodes.find(folder);
  return node ? ledger_.view.root() + node->prefix()
              : Result<std::string>(fail(ErrorKind::stale, "the folder is gone"));
}

TimedListing MergedTree::newest(const std::string& prefix, const TimedListing& fetched) {
  TimedListing last = catalog_.last_listing(prefix);
  return last.listing ? last : fetched;
}

}  // namespace feedline::writing
