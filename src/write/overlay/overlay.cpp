#include "write/overlay/overlay.h"

#include "base/log.h"
#include "base/random.h"
#include "metadata/folder_attributes.h"

namespace feedline::writing {
namespace {

/// A segment's space comes back only when all of its bytes are sent, so a small cache has small segments.
constexpr std::uint64_t kSegmentsPerCache = 32;
constexpr std::uint64_t kMinSegmentBytes = 256 * kKiB;
constexpr std::uint64_t kMaxSegmentBytes = 32 * kMiB;

/// The log has the older ones.
constexpr std::size_t kMaxNotices = 100;

}  // namespace

Disk::Disk(const std::string& folder, Cache& cache)
    : staging(folder, cache.counters().staged_bytes, cache.disk_io()),
      journal(staging, std::clamp(cache.disk_cache().usable_bytes() / kSegmentsPerCache, kMinSegmentBytes,
                                  kMaxSegmentBytes)) {}

Overlay::Overlay(View& source_view, InodeTable& node_table, WorkspaceOptions given)
    : Disk(given.folder, source_view.cache()),
      view(source_view),
      nodes(node_table),
      options(std::move(given)) {}

Result<> Overlay::recover() {
  const Journal::ReplayResult found = FL_TRY(journal.replay(
      [&](std::string_view text, std::uint32_t format) { return apply_rows(text, *this, staging, format); }));
  if (found == Journal::ReplayResult::damaged) {
    tell_user(
        format_text("the journal of unsent writes is damaged, so the latest of them are lost. What is left "
                    "of it lies in {}",
                    FL_TRY(staging.save_damaged_copy())));
  }
  staging.end_recovery();

  for (const auto& [serial, change] : changes) {
    entry_at(change->path).lane.push_back(change.get());
    folder_of(change->path).serials.insert(serial);
    if (change->file) {
      change->file->changes.push_back(change.get());
    }
    change->uncertain = change->was_sent = true;
  }
  for (const auto& [attempt, upload] : uploads) {
    upload->dropped = upload->begun = true;
  }
  for (const auto& [id, file] : files) {
    file->content.base.origin = view.origin();
    if (file->path.empty()) {
      orphans.insert(file);
    }
    if (file->inode != 0) {
      by_inode_[file->inode] = file;
    }
  }

  const std::int64_t this_session = mount_id_of(nodes, options.root);
  if (std::exchange(session, this_session) != this_session) {
    end_session();
  }
  for (const auto& [id, file] : files) {
    align(*file);
  }
  rows = {};
  rows.record_all(*this);
  return journal.start_segment(std::exchange(rows, {}).text());
}

void Overlay::end_session() {
  on_name_changed = nullptr;
  by_inode_.clear();
  for (const auto& [id, file] : auto(files)) {
    file->inode = 0;
    file->handles.clear();
    file->writers.clear();
    rows.record(*file);
  }
  for (const auto& [id, file] : auto(files)) {
    if (files.contains(id)) {
      discard_draft(file);
    }
  }
}

Result<> Overlay::save() {
  if (journal.is_segment_full()) {
    JournalRows all;
    all.record_all(*this);
    if (journal.start_segment(all.text())) {
      rows = {};
    }
  }
  if (!rows.text().empty()) {
    FL_TRY(journal.append(rows.text()).transform_error(with_context("the journal")));
    rows = {};
  }
  return {};
}

Result<> Overlay::save_write(OverlayFile& file, WriteLayer& layer, std::uint64_t offset,
                             std::string_view bytes) {
  FL_TRY(journal.is_segment_full() ? save() : Result<>());
  FL_TRY(journal.reserve(bytes.size()));
  const Journal::DataLocation place = journal.next_data_location();
  const ChecksummedRange range = ChecksummedRange::of(place.position, bytes);
  StagedExtent extent{.length = bytes.size(), .staged = place.segment, .position = place.position};
  const std::size_t before = rows.text().size();
  rows.record(file, layer, offset, extent);
  rows.record(*place.segment, {range});
  const Result<> appended = journal.append(rows.text(), bytes);
  rows.truncate(appended ? 0 : before);
  FL_TRY(appended);
  place.segment->add_range(range);
  layer.add(offset, std::move(extent));
  return {};
}

void Overlay::collect_garbage() {
  Lock lock(mutex);
  StagingArea::Garbage garbage = staging.take_garbage();
  const Result<> saved = save();
  lock.unlock();
  if (saved && journal.sync()) {
    staging.remove(garbage);
  } else {
    staging.add_garbage(std::move(garbage));
  }
}

std::shared_ptr<OverlayFile> Overlay::file_of(InodeId inode) const {
  const auto file = by_inode_.find(inode);
  return file == by_inode_.end() ? nullptr : file->second;
}

std::shared_ptr<OverlayFile> Overlay::add_file(EntryKind kind, std::uint16_t mode) {
  const auto file = std::make_shared<OverlayFile>();
  file->id = random_id();
  file->kind = kind;
  file->mode = mode;
  file->modified = WallClock::now();
  return files[file->id] = file;
}

std::shared_ptr<OverlayFile> Overlay::take_up(const std::string& path, const ListingEntry& entry,
                                              InodeId inode) {
  const std::shared_ptr<OverlayFile> file = add_file(entry.kind, entry.mode);
  file->modified = inode != 0 ? nodes.modified(inode) : entry.modified;
  if (entry.kind != EntryKind::folder) {
    file->content.base = object_for(view.origin(), parent_prefix(path), entry);
    bind(file, inode);
  }
  place(claim(path, entry), file);
  return file;
}

OverlayEntry& Overlay::claim(const std::string& path, const std::optional<ListingEntry>& listed) {
  const bool is_known = find_entry(path) != nullptr;
  OverlayEntry& name = entry_at(path);
  if (!is_known && listed) {
    name.stored = {.exists = true, .kind = listed->kind, .version = listed->version};
    name.has_attributes = needs_stored_attributes(listed->kind, listed->mode);
  }
  return name;
}

void Overlay::place(OverlayEntry& name, const std::shared_ptr<OverlayFile>& file) {
  if (name.file && name.file != file && name.file->path == name.path) {
    name.file->path.clear();
    name.file->upload.reset();
    orphans.insert(name.file);
    rows.record(*name.file);
  }
  if (file) {
    file->upload.reset();
    file->path = name.path;
    orphans.erase(file);
    rows.record(*file);
  }
  set_file(name, file);
  rows.record(name);
}

void Overlay::bind(const std::shared_ptr<OverlayFile>& file, InodeId inode) {
  by_inode_.erase(std::exchange(file->inode, inode));
  if (inode != 0) {
    by_inode_[inode] = file;
  }
}

void Overlay::align(const OverlayFile& file) {
  if (file.inode == 0) {
    return;
  }
  const InodeId parent = file.path.empty() ? 0 : node_at(parent_prefix(file.path));
  if (parent == 0 || !nodes.rebind(file.inode, parent, entry_of(file))) {
    nodes.unlink_name(file.inode);
  }
}

void Overlay::collect(const std::shared_ptr<OverlayFile>& file) {
  if (!file || !orphans.contains(file) || !file->changes.empty() || file->arriving) {
    return;
  }
  if (const std::optional<Inode> node = nodes.find(file->inode);
      !node || (node->opens.cached == 0 && file->handles.empty())) {
    drop_file(file);
  }
}

bool Overlay::settle(OverlayEntry& name, WallTime listed) {
  if (!is_idle(name) || (name.published != WallTime() && listed <= name.published)) {
    return false;
  }
  if (name.file) {
    align(*name.file);
  }
  forget_name(name);
  return true;
}

std::size_t Overlay::settle_folder(const std::string& prefix, WallTime listed) {
  std::vector<OverlayEntry*> idle;
  if (OverlayFolder* folder = find_folder(prefix)) {
    for (auto& [place, name] : folder->names) {
      if (is_idle(name)) {
        idle.push_back(&name);
      }
    }
  }
  return std::ranges::count_if(idle, [&](OverlayEntry* name) { return !settle(*name, listed); });
}

void Overlay::withdraw(OverlayEntry& name) {
  const std::string path = name.path;
  const std::shared_ptr<OverlayFile> old = name.file;
  const bool awaits_a_put = !name.lane.empty() && name.lane.back()->action == ChangeAction::put;
  const std::shared_ptr<OverlayFile> next = awaits_a_put ? name.lane.back()->file : nullptr;
  place(name, next && (next->path.empty() || next == old) ? next : nullptr);
  if (old) {
    align(*old);
    collect(old);
  }
  if (name.lane.empty()) {
    view.cache().listings().expire(view.origin(), parent_prefix(path), ListingCache::Scope::folder);
    forget_name(name);
  }
  expire_name(path);
}

void Overlay::discard_draft(const std::shared_ptr<OverlayFile>& file) {
  file->upload.reset();
  file->open_blob.reset();
  file->failed = {};
  file->veto = CommitVeto::none;
  file->writers.clear();
  file->closed_by_kill = file->is_partial = false;
  if (file->is_dirty()) {
    rows.record_removal(*file, file->content.layers.back());
    file->content.layers.pop_back();
  }
  // The kernel's copy of the bytes goes with the inode.
  nodes.unlink_name(file->inode);
  bind(file, 0);
  rows.record(*file);
  if (!file->path.empty() && (file->is_new || file->stranded)) {
    withdraw(entry_at(file->path));
  } else if (!file->path.empty()) {
    expire_name(file->path);
  }
  collect(file);
}

void Overlay::strand(const std::shared_ptr<OverlayFile>& file) {
  file->stranded = true;
  rows.record(*file);
  if (file->handles.empty()) {
    discard_draft(file);
  }
}

void Overlay::tell_user(std::string notice) {
  log::warning("{}", notice);
  if (notices.size() >= kMaxNotices) {
    notices.erase(notices.begin());
  }
  notices.push_back(std::move(notice));
  rows.record_notices(*this);
}

void Overlay::expire_name(const std::string& path) {
  if (const InodeId parent = on_name_changed ? node_at(parent_prefix(path)) : 0; parent != 0) {
    on_name_changed(parent, listing_key_of(path).second);
  }
}

bool Overlay::is_idle(const OverlayEntry& name) {
  const OverlayFile* file = name.file.get();
  return name.lane.empty() && !name.attributes_due &&
         (file == nullptr || (file->changes.empty() && file->content.layers.empty() &&
                              file->handles.empty() && !file->arriving && !file->stranded));
}

ListingEntry Overlay::entry_of(const OverlayFile& file) {
  return {.name = listing_key_of(file.path).second,
          .kind = file.kind,
          .version = file.content.base.version,
          .size = file.content.size(),
          .modified = file.modified,
          .mode = file.mode};
}

void Overlay::forget_name(OverlayEntry& name) {
  const std::shared_ptr<OverlayFile> file = name.file;
  rows.record_removal(name);
  erase_entry(auto(name.path));
  ++settlements;
  if (file) {
    drop_file(file);
  }
}

void Overlay::drop_file(const std::shared_ptr<OverlayFile>& file) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `file` may be erased.
  const std::shared_ptr<OverlayFile> kept = file;
  bind(kept, 0);
  rows.record_removal(*kept);
  orphans.erase(kept);
  files.erase(kept->id);
}

}  // namespace feedline::writing
