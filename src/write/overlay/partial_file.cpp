// What a killed writer leaves may be torn, so it never replaces an earlier version. It becomes a partial file
// beside that version, and any process that still has the file open goes on writing there. A file that is
// new, or that was only appended to, destroys nothing and stays under its name. That is how a killed job's
// log arrives.

#include "write/overlay/open_files.h"

namespace feedline::writing {

bool OpenFiles::move_to_partial_file(const LockedFile& locked) {
  const FilePtr& file = locked.file;
  if (!file->is_dirty() || file->path.empty() || file->is_partial || !file->may_be_committed() ||
      !replaces_earlier_bytes(overlay_.entry_at(file->path))) {
    return false;
  }
  const FilePtr added =
      overlay_.add_file({.modified = WallClock::now(), .mode = file->mode, .owner = file->owner});
  OverlayFile& partial = Overlay::edit(*added);
  const WriteLayer& layer = file->content.layers.back();
  partial.content = layer.lower_limit == 0 ? FileContent{.layers = {layer}} : file->content;
  partial.committed = file->committed;
  partial.commit_state = CommitState::never;
  partial.is_partial = true;
  partial.handles = std::exchange(Overlay::edit(*file).handles, {});
  partial.writers = file->writers;
  partial.opener = file->opener;
  partial.opener_session = file->opener_session;
  partial.staged_fd = file->staged_fd;
  const InodeId inode = file->inode;
  overlay_.bind_inode(file, 0);
  overlay_.bind_inode(added, inode);
  journal_.rows().record_with_layers(partial);

  const std::string path = file->path;
  const std::string beside =
      path_beside(path, format_text(".partial-{:08x}", static_cast<std::uint32_t>(partial.id)));
  overlay_.set_file(overlay_.entry_at(beside), added);
  overlay_.discard_writes(file);
  if (const OverlayEntry* entry = overlay_.find_entry(path)) {
    overlay_.drop_if_listed(*entry);
  }
  journal_.add_notice(format_text("{} is unchanged, since its writer was killed. {}", printable(path),
                                  partial.content.size() == 0
                                      ? "It had written nothing"
                                      : "What it had written is " + printable(beside)));
  // The inode moves first, or a lookup of the old path could return it during the save. If a kill comes
  // between the two, the recovery moves it back.
  overlay_.update_inode(partial);
  std::ignore = journal_.save();
  return true;
}

}  // namespace feedline::writing
