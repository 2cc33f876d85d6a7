#pragma once

namespace feedline::scout {

/// Installs a seccomp filter for good, and returns whether the kernel took it. The process can then change no
/// file, reach no socket, and start or signal no other process. The calls that open, read and map files raise
/// SIGSYS, so its handler must be in place.
///
/// The filter guards against a dataset's ordinary side effects. It is no boundary against hostile code, which
/// runs in the job anyway.
bool install_sandbox();

}  // namespace feedline::scout
