#include "base/result.h"

#include <system_error>

#include "base/mutex.h"

namespace feedline {
namespace {

ErrorKind kind_of(int code) {
  switch (code) {
    case ENOENT:
    case ENOTDIR:
      return ErrorKind::not_found;
    case EACCES:
    case EPERM:
      return ErrorKind::denied;
    case ENOSPC:
    case EDQUOT:
      return ErrorKind::no_space;
    case EAGAIN:
    case EIO:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ESTALE:
    case ETIMEDOUT:
      return ErrorKind::unavailable;
    default:
      return ErrorKind::failed;
  }
}

}  // namespace

std::unexpected<Error> fail_system(int code, std::string_view what) {
  return fail(kind_of(code), "{}: {}", what, std::generic_category().message(code));
}

FL_OPAQUE int current_errno() {
  return errno;
}

std::unexpected<Error> cancelled() {
  return fail(ErrorKind::cancelled, "cancelled");
}

}  // namespace feedline
