#include "write/overlay/partial_file.h"

namespace feedline::writing {
namespace {

bool replaces_earlier_bytes(const OverlayFile& file, const OverlayEntry& name) {
  if (file.is_new) {
    // It may have been renamed over another while it was being written.
    return name.lane.empty() ? name.stored.exists : name.lane.back()->action == ChangeAction::put;
  }
  const WriteLayer& draft = file.content.layers.back();
  const std::uint64_t earlier_size = file.content.size(file.committed);
  return draft.lower_limit < earlier_size ||
         (!draft.extents.empty() && draft.extents.begin()->first < earlier_size);
}

}  // namespace

bool move_to_partial_file(Overlay& ledger, const std::shared_ptr<OverlayFile>& file) {
  if (!file->is_dirty() || file->path.empty() || file->is_partial || !file->may_be_committed() ||
      !replaces_earlier_bytes(*file, ledger.entry_at(file->path))) {
    return false;
  }
  const std::shared_ptr<OverlayFile> partial = ledger.add_file(EntryKind::file, file->mode);
  const WriteLayer& draft = file->content.layers.back();
  partial->content = draft.lower_limit == 0 ? FileContent{.layers = {draft}} : file->content;
  partial->committed = file->committed;
  partial->is_new = partial->is_partial = true;
  partial->handles = std::exchange(file->handles, {});
  partial->writers = file->writers;
  partial->opener = file->opener;
  partial->opener_session = file->opener_session;
  partial->open_blob = file->open_blob;
  const InodeId inode = file->inode;
  ledger.bind(file, 0);
  ledger.bind(partial, inode);
  ledger.rows.record_with_layers(*partial);

  const std::string path = file->path;
  const std::string beside =
      path_beside(path, format_text(".partial-{:08x}", static_cast<std::uint32_t>(partial->id)));
  ledger.place(ledger.claim(beside, std::nullopt), partial);
  ledger.discard_draft(file);
  if (OverlayEntry* name = ledger.find_entry(path)) {
    ledger.settle(*name, {});
  }
  ledger.tell_user(format_text("{} is unchanged, since its writer was killed. {}", printable(path),
                               partial->content.size() == 0 ? "It had written nothing"
                                                            : "What it had written is " + printable(beside)));
  std::ignore = ledger.save();
  ledger.align(*partial);
  return true;
}

}  // namespace feedline::writing
