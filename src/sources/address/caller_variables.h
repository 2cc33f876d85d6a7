// Which variables of a command's environment may outlive the command.
//
// A command brings its whole environment, and its source is identified with all of it. After that, only the
// variables that this kind of source reads are held in memory, stored, or sent to a peer.
//
// A credential helper, such as AWS's `credential_process`, is a program of the user's that may read any
// variable. There is no telling which, since it may need one only when its own cache has expired. So a source
// with a credential helper retains the other variables too, but only on the machine where the command was
// given.
#pragma once

#include <span>

#include "sources/address/caller.h"

namespace feedline {

/// The variables whose names match one of the patterns, in which `*` stands for any text.
Environment variables_matching(const Environment& environment, std::span<const char* const> patterns);

/// The variables that a source of this scheme and its vendor's SDK read. Only these may be sent to a peer.
Environment variables_to_share(const Environment& environment, std::string_view scheme);

/// The variables that this machine may hold and store: the shared ones, and a credential helper's if there is
/// one. It may read the caller's AWS or Google configuration. It is idempotent.
Environment variables_to_store(const Caller& caller, std::string_view scheme);

/// Reduces a caller's environment to `variables_to_store`. Returns whether anything was dropped.
bool drop_unneeded_variables(Caller& caller, std::string_view scheme);

}  // namespace feedline
