// Keys as paths of this machine. A path here has no slash in front.
#pragma once

#include <sys/stat.h>

#include "os/fd.h"
#include "sources/source.h"

namespace feedline::local_paths {

std::unexpected<Error> fail_path(int code, std::string_view path);

/// Follows no symbolic link and no `..`.
Result<Fd> open_path(std::string_view path, int flags);

ObjectInfo describe(std::string key, const struct stat& status);

}  // namespace feedline::local_paths
