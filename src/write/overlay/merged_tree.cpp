#include "write/overlay/merged_tree.h"

#include "sources/escaped_names.h"

namespace feedline::writing {

Result<LookupResult> MergedTree::look_up(InodeId parent, const std::string& name, const Cancel& cancel) {
  const StateLock lock(mutex_);
  const ResolvedPath resolved = FL_TRY(resolve(parent, name, cancel));
  LookupResult found = FL_TRY(count_plain_lookup(resolved));
  FL_TRY(resolved.file ? save_bindings() : Result<>());
  return found;
}

Result<> MergedTree::list(InodeId folder, std::uint64_t after, const FolderSink& sink, const Cancel& cancel) {
  const auto add = [&](std::uint64_t position, ResolvedPath& resolved)
                       FL_REQUIRES(kStateLock) -> Result<bool> {
    if (!sink.has_room(resolved.entry->name)) {
      return false;
    }
    resolved.parent = folder;
    sink.add(FL_TRY(count_plain_lookup(resolved)), position);
    after = position;
    return true;
  };
  for (;;) {
    const std::string prefix = FL_TRY(prefix_of(folder));
    const TimedListing listed = FL_TRY(walker_.visit_after(prefix, after, cancel));
    const StateLock lock(mutex_);
    if (prefix_of(folder) == prefix) {
      if (after == 0) {
        overlay_.drop_listed_entries(prefix, newest_listing(prefix, listed).time);
      }
      if (FL_TRY(for_each(prefix, listed, after, add)) == Pass::ended) {
        return save_bindings();
      }
    }
  }
}

Result<ResolvedPath> MergedTree::resolve(InodeId parent, const std::string& name, const Cancel& cancel) {
  for (;;) {
    if (std::optional<ResolvedPath> resolved = confirm(FL_TRY(begin_lookup(parent, name, cancel)))) {
      return *std::move(resolved);
    }
  }
}

Result<MergedTree::PendingLookup> MergedTree::begin_lookup(InodeId parent, const std::string& name,
                                                           const Cancel& cancel) {
  PendingLookup lookup{.parent = parent,
                       .prefix = FL_TRY(prefix_of(parent)),
                       .name = name,
                       .dropped_entries = overlay_.dropped_entries()};
  if (const OverlayEntry* entry = overlay_.find_entry(lookup.prefix + name);
      entry == nullptr || entry->is_idle()) {
    // Only a listing may replace an overlay entry. After a probe, an older listing could still be read.
    const auto method = entry != nullptr ? Catalog::LookupMethod::listing : Catalog::LookupMethod::cheapest;
    lookup.found =
        FL_TRY(mutex_.unlocked([&] { return catalog_.look_up(lookup.prefix, name, cancel, method); }));
  }
  return lookup;
}

std::optional<ResolvedPath> MergedTree::confirm(const PendingLookup& lookup) {
  ResolvedPath resolved{.parent = lookup.parent, .path = lookup.prefix + lookup.name};
  std::optional<Catalog::ResolvedName> found = lookup.found;
  const OverlayEntry* entry = overlay_.find_entry(resolved.path);
  if (prefix_of(lookup.parent) != lookup.prefix || (!found && entry == nullptr)) {
    return std::nullopt;
  }
  if (found && overlay_.dropped_entries() != lookup.dropped_entries) {
    if (const TimedListing listed = catalog_.last_listing(lookup.prefix);
        listed.listing && listed.time != found->time) {
      if (listed.time == WallTime() && entry == nullptr && found->valid_for > 0s) {
        // The listing was expired, because it is wrong about an entry that was reverted.
        return std::nullopt;
      }
      if (listed.time > found->time) {
        const Result<std::optional<ListingEntry>> newer = listed.listing->find(lookup.name);
        if (!newer) {
          return std::nullopt;
        }
        found = {.entry = *newer, .valid_for = catalog_.valid_for(listed.time), .time = listed.time};
      }
    }
  }

  if (entry != nullptr && !(found && overlay_.drop_if_listed(*entry, found->time))) {
    resolved.file = entry->file;
    resolved.entry = resolved.file ? std::optional(listing_entry_of(*resolved.file)) : std::nullopt;
    resolved.valid_for = catalog_.valid_for(WallClock::now());
    return resolved;
  }
  resolved.entry = found->entry;
  resolved.valid_for = found->valid_for;
  // A folder exists if the overlay has a file in it, even while the source has nothing beneath it.
  if (const OverlayFolder* beneath = resolved.entry ? nullptr : overlay_.find_folder(resolved.path + '/');
      beneath != nullptr && beneath->live_entries > 0) {
    resolved.entry = {.name = lookup.name, .kind = EntryKind::folder};
  }
  return resolved;
}

Result<LookupResult> MergedTree::count_lookup(const ResolvedPath& resolved) {
  if (!resolved.entry) {
    return LookupResult{.valid_for = resolved.valid_for};
  }
  LookupResult found{.entry = *resolved.entry, .valid_for = resolved.valid_for};
  if (!resolved.file || resolved.file->kind == EntryKind::folder) {
    found.id = FL_TRY(inodes_.add_lookup(resolved.parent, found.entry));
    const ListingEntry known = inodes_.find(found.id).value_or(Inode{.entry = found.entry}).entry;
    found.entry.modified = known.modified;
    found.entry.changed = known.changed;
  } else if (inodes_.add_lookup_by_id(resolved.file->inode)) {
    found.id = resolved.file->inode;
    if (inodes_.child(resolved.parent, found.entry.name) != found.id) {
      overlay_.update_inode(*resolved.file);
    }
  } else {
    inodes_.unlink_name(inodes_.child(resolved.parent, found.entry.name));
    found.id = FL_TRY(inodes_.add_lookup(resolved.parent, found.entry));
    overlay_.set_inode(resolved.file, found.id);
  }
  return found;
}

Result<LookupResult> MergedTree::count_plain_lookup(const ResolvedPath& resolved) {
  const std::uint64_t before = journal_.position();
  Result<LookupResult> found = count_lookup(resolved);
  last_binding_ = journal_.position() == before ? last_binding_ : journal_.position();
  return found;
}

Result<> MergedTree::save_bindings() {
  Result<> saved = journal_.save_until(last_binding_);
  last_binding_ = saved ? last_binding_ : 0;  // A full disk must not fail all later lookups too.
  return saved;
}

FilePtr MergedTree::get_or_add_file(const ResolvedPath& resolved) {
  if (resolved.file || !resolved.entry) {
    return resolved.file;
  }
  const InodeId inode = overlay_.inode_at(resolved.path);
  const std::optional<Inode> node = inodes_.find(inode);
  const bool is_same_object =
      node && node->entry.kind == resolved.entry->kind && node->entry.version == resolved.entry->version;
  if (!is_same_object) {
    inodes_.unlink_name(inode);
  }
  return overlay_.add_listed_file(resolved.path, *resolved.entry, is_same_object ? inode : 0);
}

Result<MergedTree::Pass> MergedTree::for_each(const std::string& prefix, const TimedListing& fetched,
                                              std::uint64_t after, const Visitor& visit) {
  const TimedListing listed = newest_listing(prefix, fetched);
  const Duration listed_for = catalog_.valid_for(listed.time);
  const Duration ours_for = catalog_.valid_for(WallClock::now());
  const OverlayFolder none;
  const OverlayFolder* folder = overlay_.find_folder(prefix);
  const auto& entries = (folder != nullptr ? *folder : none).entries;

  auto ours = entries.lower_bound({after + 1, ""});
  Listing::Cursor cursor(*listed.listing, after);
  Result<bool> has_theirs = cursor.advance();
  while (has_theirs && (*has_theirs || ours != entries.end())) {
    const auto theirs =
        *has_theirs ? std::pair(cursor.position(), cursor.name()) : std::pair(UINT64_MAX, std::string_view());
    const auto order = ours == entries.end()
                           ? std::strong_ordering::greater
                           : std::pair(ours->first.first, std::string_view(ours->first.second)) <=> theirs;
    ResolvedPath resolved;
    std::uint64_t position = theirs.first;
    if (std::is_lteq(order)) {
      position = ours->first.first;
      resolved = {.path = ours->second.path, .file = ours->second.file, .valid_for = ours_for};
      resolved.entry = resolved.file ? std::optional(listing_entry_of(*resolved.file)) : std::nullopt;
    } else {
      resolved = {
          .path = prefix + std::string(theirs.second), .entry = cursor.entry(), .valid_for = listed_for};
    }
    std::advance(ours, std::is_lteq(order) ? 1 : 0);
    if (resolved.entry && !FL_TRY(visit(position, resolved))) {
      return Pass::ended;
    }
    has_theirs = std::is_gteq(order) ? cursor.advance() : has_theirs;
  }
  return has_theirs ? Pass::ended : Pass::met_damage;
}

Result<std::uint64_t> MergedTree::total_bytes(const std::string& prefix, const Cancel& cancel) {
  std::uint64_t total = 0;
  for (std::vector folders{prefix}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    const TimedListing fetched = FL_TRY(walker_.visit(folder, cancel));
    const StateLock lock(mutex_);
    FL_TRY(for_each(folder, fetched, 0, [&](std::uint64_t, ResolvedPath& resolved) -> Result<bool> {
      if (resolved.entry && resolved.entry->kind == EntryKind::folder) {
        folders.push_back(as_prefix(resolved.path));
      } else if (resolved.entry) {
        total += resolved.file ? resolved.file->content.size() : resolved.entry->size;
      }
      return true;
    }));
  }
  return total;
}

bool MergedTree::is_empty(const std::string& prefix, const TimedListing& fetched) {
  const OverlayFolder* folder = overlay_.find_folder(prefix);
  if (folder != nullptr && folder->live_entries > 0) {
    return false;
  }
  bool empty =
      newest_listing(prefix, fetched).listing->size() <= (folder != nullptr ? folder->entries.size() : 0);
  if (empty) {
    const auto pass =
        for_each(prefix, fetched, 0, [&](std::uint64_t, ResolvedPath&) { return empty = false; });
    empty = empty && pass == Pass::ended;
  }
  return empty;
}

Result<> MergedTree::check_other_path(const std::string& path, EntryKind kind) {
  if (kind == EntryKind::folder) {
    return {};
  }
  const std::string other = other_path_of(path, kind == EntryKind::link);
  bool is_in_use = false;
  if (const OverlayEntry* known = overlay_.find_entry(other)) {
    const bool may_be_stored =
        known->in_source.kind == kind && (known->in_source.exists || !known->changes.empty());
    is_in_use = (known->file && known->file->kind == kind) || may_be_stored;
  } else if (const TimedListing listed = catalog_.last_listing(parent_prefix(other)); listed.listing) {
    const std::optional<ListingEntry> entry =
        listed.listing->find(name_of_path(other)).value_or(std::nullopt);
    is_in_use = entry && entry->kind == kind;
  }
  return is_in_use ? fail(ErrorKind::exists, "its key is shown as {}", printable(other)) : Result<>();
}

TimedListing MergedTree::newest_listing(const std::string& prefix, const TimedListing& fetched) {
  TimedListing last = catalog_.last_listing(prefix);
  return last.listing ? last : fetched;
}

}  // namespace feedline::writing
