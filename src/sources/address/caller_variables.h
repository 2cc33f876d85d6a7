// Which variables of a command's environment may outlive the command.
//
// A command brings its whole environment, and its source is identified with all of it. Whatever is then held,
// stored or sent to another member has only the variables that this kind of source reads.
//
// A credential helper, such as AWS's `credential_process`, is a program of the user's that may read any
// variable. Nothing can tell which, since it may need one only when its own cache has expired. So a source
// with a helper keeps the other variables too, but only on the machine where the command was given.
#pragma once

#include <span>

#include "sources/address/caller.h"

namespace feedline {

/// The variables whose names match one of the patterns, in which `*` stands for any text.
Environment variables_matching(const Environment& environment, std::span<const char* const> patterns);

/// What a source of this scheme and its vendor's SDK read. Only these may be sent to another member.
Environment variables_to_share(const Environment& environment, std::string_view scheme);

/// What this machine may hold and store: the same, and a credential helper's variables if there is one.
/// It may read the caller's AWS or Google configuration. Applied to its own result, it changes nothing.
Environment variables_to_store(const Caller& caller, std::string_view scheme);

/// Reduces a caller to `variables_to_keep`. Returns whether that changed it.
bool drop_unneeded_variables(Caller& caller, std::string_view scheme);

}  // namespace feedline
