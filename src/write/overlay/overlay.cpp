#include "write/overlay/overlay.h"

#include "base/random.h"
#include "metadata/folder_attributes.h"

namespace feedline::writing {
namespace {

void copy_attributes(const ListingEntry& from, OverlayFile& to) {
  to.mode = from.mode;
  to.modified = from.modified;
  to.owner = from.owner;
  to.changed = from.changed;
}

}  // namespace

ListingEntry listing_entry_of(const OverlayFile& file) {
  return {.name = name_of_path(file.path),
          .kind = file.kind,
          .version = file.content.base.version,
          .size = file.content.size(),
          .modified = file.modified,
          .mode = file.mode,
          .owner = file.owner,
          .changed = file.changed};
}

void Overlay::recover() {
  for (const auto& [id, file] : state_.files) {
    file->content.base.origin = origin_;
    write_handles_ += file->handles.size();
    if (file->path.empty()) {
      orphans_.insert(file);
    }
    if (file->inode != 0) {
      by_inode_[file->inode] = file;
    }
  }
  if (const std::int64_t mount_id = mount_id_of(inodes_, root_);
      std::exchange(state_.mount_id, mount_id) != mount_id) {
    on_unmount();
  }
  for (const OverlayFile& file : files()) {
    update_inode(file);
  }
}

void Overlay::on_unmount() {
  watcher_ = nullptr;
  by_inode_.clear();
  write_handles_ = 0;
  for (const auto& [id, file] : state_.files) {
    file->inode = 0;
    file->handles.clear();
    file->writers.clear();
    journal_.rows().record(*file);
  }
  for (const auto& [id, file] : auto(state_.files)) {
    if (contains(*file)) {
      discard_writes(file);
    }
  }
}

Result<std::string> Overlay::prefix_of(InodeId folder) const {
  const std::optional<Inode> node = inodes_.find(folder);
  return node ? root_prefix_ + node->prefix()
              : Result<std::string>(fail(ErrorKind::stale, "the folder is gone"));
}

FilePtr Overlay::file_of(InodeId inode) const {
  const auto file = by_inode_.find(inode);
  return file == by_inode_.end() ? nullptr : file->second;
}

const OverlayEntry* Overlay::find_entry(std::string_view path) const {
  const OverlayFolder* folder = find_folder(parent_prefix(path));
  if (folder == nullptr) {
    return nullptr;
  }
  const auto entry = folder->entries.find(OverlayState::listing_key_of(path));
  return entry == folder->entries.end() ? nullptr : &entry->second;
}

const OverlayFolder* Overlay::find_folder(std::string_view prefix) const {
  const auto folder = state_.folders.find(prefix);
  return folder == state_.folders.end() ? nullptr : &folder->second;
}

const OverlayEntry& Overlay::entry_at(const std::string& path, const std::optional<ListingEntry>& listed) {
  const bool takes_listed = listed && find_entry(path) == nullptr;
  OverlayEntry& entry = state_.entry_at(path);
  if (takes_listed) {
    entry.in_source = {.exists = true, .kind = listed->kind, .version = listed->version};
    entry.has_attributes = needs_stored_attributes(*listed);
  }
  return entry;
}

void Overlay::set_file(const OverlayEntry& entry, const FilePtr& file) {
  if (entry.file && entry.file != file && entry.file->path == entry.path) {
    edit(*entry.file).path.clear();
    entry.file->upload.reset();
    orphans_.insert(entry.file);
    journal_.rows().record(*entry.file);
  }
  if (file) {
    // An orphan that comes back after a failed removal may have been dropped meanwhile.
    state_.files.try_emplace(file->id, std::const_pointer_cast<OverlayFile>(file));
    file->upload.reset();
    edit(*file).path = entry.path;
    orphans_.erase(file);
    journal_.rows().record(*file);
  }
  state_.set_file(edit(entry), file);
  journal_.rows().record(entry);
}

void Overlay::revert(const OverlayEntry& entry) {
  const std::string path = entry.path;
  const FilePtr old = entry.file;
  const FilePtr queued =
      !entry.changes.empty() && entry.changes.back()->is_put() ? entry.changes.back()->file : nullptr;
  set_file(entry, queued && (queued->path.empty() || queued == old) ? queued : nullptr);
  if (old) {
    update_inode(*old);
    drop_if_unused(old);
  }
  if (entry.changes.empty()) {
    expire_listing(parent_prefix(path));
    drop_entry(entry);
  }
  invalidate_name(path);
}

bool Overlay::drop_if_listed(const OverlayEntry& entry, WallTime listed) {
  if (!entry.is_idle() || (entry.uploaded_at != WallTime() && listed <= entry.uploaded_at)) {
    return false;
  }
  if (entry.file) {
    update_inode(*entry.file);
  }
  drop_entry(entry);
  return true;
}

std::size_t Overlay::drop_listed_entries(const std::string& prefix, WallTime listed) {
  std::vector<const OverlayEntry*> idle;
  if (const OverlayFolder* folder = find_folder(prefix)) {
    for (const auto& [key, entry] : folder->entries) {
      if (entry.is_idle()) {
        idle.push_back(&entry);
      }
    }
  }
  return std::ranges::count_if(idle, [&](const OverlayEntry* entry)
                                         FL_REQUIRES(kStateLock) { return !drop_if_listed(*entry, listed); });
}

void Overlay::invalidate_name(const std::string& path) {
  if (const InodeId parent = watcher_ ? inode_at(parent_prefix(path)) : 0; parent != 0) {
    watcher_(parent, name_of_path(path));
  }
}

FilePtr Overlay::add_file(const ListingEntry& attributes) {
  const auto file = std::make_shared<OverlayFile>();
  file->id = random_id();
  file->kind = attributes.kind;
  copy_attributes(attributes, *file);
  return state_.files[file->id] = file;
}

FilePtr Overlay::add_copy(const OverlayFile& original) {
  FilePtr copy = add_file(listing_entry_of(original));
  OverlayFile& edited = edit(*copy);
  edited.content = original.content;
  edited.committed = original.committed;
  edited.discard_writes();
  journal_.rows().record_with_layers(*copy);
  return copy;
}

FilePtr Overlay::add_listed_file(const std::string& path, const ListingEntry& listed, InodeId inode) {
  FilePtr file = add_file(listed);
  if (const std::optional<Inode> node = inode != 0 ? inodes_.find(inode) : std::nullopt) {
    edit(*file).modified = node->entry.modified;
    edit(*file).changed = node->entry.changed;
  }
  if (listed.kind != EntryKind::folder) {
    edit(*file).content.base = object_for(origin_, parent_prefix(path), listed);
    bind_inode(file, inode);
  }
  set_file(entry_at(path, listed), file);
  return file;
}

Result<FilePtr> Overlay::get_or_add_file(InodeId inode) {
  if (FilePtr file = file_of(inode)) {
    return file;
  }
  if (const std::optional<Inode> node = inodes_.find(inode); node && node->is_linked) {
    const OverlayEntry* entry = find_entry(path_of(*node));
    if (entry == nullptr) {
      return add_listed_file(path_of(*node), node->entry, inode);
    }
    if (entry->file && entry->file->kind == EntryKind::folder && node->entry.kind == EntryKind::folder) {
      return entry->file;
    }
  }
  return fail(ErrorKind::stale, "it has been replaced");
}

void Overlay::set_inode(const FilePtr& file, InodeId inode) {
  bind_inode(file, inode);
  journal_.rows().record(*file);
}

void Overlay::set_attributes(const OverlayFile& file, const ListingEntry& attributes) {
  copy_attributes(attributes, edit(file));
  journal_.rows().record(file);
}

void Overlay::mark_changed(const OverlayFile& file) {
  edit(file).changed = WallClock::now();
  journal_.rows().record(file);
}

void Overlay::detach_inode(InodeId inode) {
  inodes_.unlink_name(inode);
  if (const FilePtr file = file_of(inode)) {
    set_inode(file, 0);
  }
}

void Overlay::update_inode(const OverlayFile& file) {
  if (file.inode == 0) {
    return;
  }
  const InodeId parent = file.path.empty() ? 0 : inode_at(parent_prefix(file.path));
  if (parent == 0 || !inodes_.rebind(file.inode, parent, listing_entry_of(file))) {
    inodes_.unlink_name(file.inode);
  }
}

void Overlay::drop_if_unused(const FilePtr& file) {
  if (!orphans_.contains(file) || !file->changes.empty() || !file->links.empty() || file->is_being_cached()) {
    return;
  }
  // An orphan's inode is still linked while its removal is being saved.
  if (const std::optional<Inode> node = inodes_.find(file->inode);
      !node || (!node->is_linked && node->opens.cached == 0 && file->handles.empty())) {
    drop_file(file);
  }
}

void Overlay::discard_writes(const FilePtr& file) {
  if (file->is_dirty()) {
    journal_.rows().record_removal(*file, file->content.layers.back());
  }
  edit(*file).discard_writes();
  // The kernel's copy of the bytes goes with the inode.
  inodes_.unlink_name(file->inode);
  set_inode(file, 0);
  if (!file->path.empty() && file->commit_state != CommitState::accepted) {
    revert(entry_at(file->path));
  } else if (!file->path.empty()) {
    invalidate_name(file->path);
  }
  drop_if_unused(file);
}

void Overlay::veto_commits(const OverlayFile& file, CommitVeto veto) {
  edit(file).veto = veto;
  journal_.rows().record(file);
}

void Overlay::fail_commit(const FilePtr& file) {
  edit(*file).commit_state = CommitState::failed;
  journal_.rows().record(*file);
  if (file->handles.empty()) {
    discard_writes(file);
  }
}

void Overlay::retry_commit(const OverlayFile& file) {
  if (std::exchange(edit(file).commit_state, CommitState::accepted) != CommitState::accepted) {
    journal_.rows().record(file);
  }
}

Result<bool> Overlay::adopt_version(InodeId inode, const ObjectInfo& current) {
  ListingEntry listed = entry_for(name_of_path(current.key), current);
  const FilePtr found = file_of(inode);
  if (!found) {
    const std::optional<Inode> node = inodes_.find(inode);
    if (!node || node->entry.version == current.version || find_entry(current.key) != nullptr) {
      return false;
    }
    listed.mode = node->entry.mode;
    listed.owner = node->entry.owner;
    return inodes_.rebind(inode, node->parent, listed).transform([] { return true; });
  }
  OverlayFile& file = edit(*found);
  const bool is_unwritten = file.is_new() ? file.content.size() == 0 : file.content.layers.empty();
  if (file.path != current.key || !is_unwritten || !file.changes.empty() || !file.links.empty() ||
      file.content.base.version == current.version) {
    return false;
  }
  file.modified = current.modified;
  file.changed = {};
  file.commit_state = file.is_new() ? CommitState::accepted : file.commit_state;
  rebase(file, FileContent::kLatest, object_for(origin_, parent_prefix(current.key), listed));
  OverlayEntry& entry = state_.entry_at(current.key);
  entry.in_source = {.exists = true, .version = current.version};
  entry.uploaded_at = WallClock::now();  // An earlier listing must not replace the entry.
  journal_.rows().record(entry);
  FL_TRY(journal_.save());
  update_inode(file);
  return true;
}

void Overlay::attach(const Change& change) {
  state_.entry_at(change.path).changes.push_back(&change);
  state_.folder_of(change.path).change_serials.insert(change.serial);
  if (change.file) {
    edit(*change.file).changes.push_back(&change);
  }
  if (change.original) {
    edit(*change.original).links.push_back(&change);
  }
}

void Overlay::detach(const Change& change) {
  std::erase(state_.entry_at(change.path).changes, &change);
  state_.folder_of(change.path).change_serials.erase(change.serial);
  if (change.file) {
    std::erase(edit(*change.file).changes, &change);
  }
  if (change.original) {
    std::erase(edit(*change.original).links, &change);
  }
}

void Overlay::on_uploaded(const OverlayEntry& entry, SourceObject stored, bool attributes_due) {
  edit(entry).in_source = std::move(stored);
  edit(entry).uploaded_at = state_.folder_of(entry.path).uploaded_at = WallClock::now();
  edit(entry).attributes_due = attributes_due;
  journal_.rows().record(entry);
}

void Overlay::on_attributes_uploaded(const OverlayEntry& entry, bool has_line) {
  edit(entry).has_attributes = has_line;
  on_uploaded(entry, entry.in_source, false);
}

void Overlay::on_attributes_discarded(std::string_view prefix) {
  for (auto& [key, entry] : state_.folders[std::string(prefix)].entries) {
    entry.attributes_due = false;
    journal_.rows().record(entry);
  }
}

void Overlay::rebase(const OverlayFile& file, std::uint64_t generation, Object object) {
  std::vector<WriteLayer>& layers = edit(file).content.layers;
  while (!layers.empty() && layers.front().generation <= generation) {
    journal_.rows().record_removal(file, layers.front());
    layers.erase(layers.begin());
  }
  for (const Change* link : file.links) {
    rebase(*link->file, generation, object);
  }
  edit(file).content.base = std::move(object);
  journal_.rows().record(file);
}

void Overlay::replace_base(const OverlayFile& file, const std::shared_ptr<StagingFile>& copy) {
  FileContent& content = edit(file).content;
  const std::uint64_t size = std::exchange(content.base, {}).size;
  content.layers.insert(content.layers.begin(), {.size = size, .staged = copy})
      ->add(0, {.length = size, .staged = copy});
  journal_.rows().record_with_layers(file);
}

void Overlay::bind_inode(const FilePtr& file, InodeId inode) {
  by_inode_.erase(std::exchange(edit(*file).inode, inode));
  if (inode != 0) {
    by_inode_[inode] = file;
  }
}

void Overlay::drop_entry(const OverlayEntry& entry) {
  FilePtr file = entry.file;
  journal_.rows().record_removal(entry);
  state_.erase_entry(auto(entry.path));
  ++dropped_entries_;
  if (file) {
    drop_file(std::move(file));
  }
}

// The caller's pointer may lie in a table that this erases from.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Overlay::drop_file(FilePtr file) {
  bind_inode(file, 0);
  write_handles_ -= std::exchange(edit(*file).handles, {}).size();
  journal_.rows().record_removal(*file);
  orphans_.erase(file);
  state_.files.erase(file->id);
}

}  // namespace feedline::writing
