#pragma once

#include "write/staging/file_content.h"

namespace feedline::writing {

struct LocalCopy {
  std::string path;  ///< Relative to the destination folder.
  EntryKind kind = EntryKind::file;
  std::uint16_t mode = 0;
  ContentSnapshot snapshot;
};

/// Writes files and links into a folder of this machine, and returns once they are on its disk. It replaces
/// nothing, and if one copy fails it removes the others.
Result<> save_local_copies(const SourceAccess& access, const std::vector<LocalCopy>& copies,
                           const std::string& folder, const Cancel& cancel);

}  // namespace feedline::writing
