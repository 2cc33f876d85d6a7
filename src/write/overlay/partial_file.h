// What a killed writer leaves may be torn, so it never replaces an earlier version. It becomes a file of its
// own beside that, and whoever still has it open goes on there. A file that is new, or that was only appended
// to, destroys nothing and keeps its name. That is how a killed job's log arrives.

#pragma once

#include "write/overlay/overlay.h"

namespace feedline::writing {

/// Moves a file's draft, inode and handles to a new file, and tells the user. Returns false if it is left as
/// it is, since its draft replaces nothing or can never be committed. It needs the ledger's lock and
/// `file->writing`.
bool move_to_partial_file(Overlay& ledger, const std::shared_ptr<OverlayFile>& file);

}  // namespace feedline::writing
