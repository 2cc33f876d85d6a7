#pragma once

#include "sources/http/spool.h"
#include "sources/huggingface/shared_state.h"

namespace feedline {

/// What the sources of one process share. It must outlive them.
struct SharedSourceState {
  SpoolCache spools;
  hub::SharedState hub;
};

}  // namespace feedline
