// A source, as one member of a cluster describes it to the others.
#pragma once

#include "app/worker/view_factory.h"
#include "cluster/rpc/peer_messages.h"

namespace feedline {

Environment shared_variables_of(const Target& source);

/// Encodes a source with only the variables that other members may have.
std::string definition_of(NamedSource named);

/// The working folder of a command on another member may not exist here.
void use_existing_directory(Caller& caller);

/// Opens the source of another member's preload. Fails unless that member's credentials work here, and mean
/// the same.
Result<std::shared_ptr<View>> open_for_preload(ViewFactory& views, const cluster::PreloadJob& job,
                                               View::Options options, const Cancel& cancel);

}  // namespace feedline
