#pragma once

#include <cstdint>

#include "os/machine.h"

namespace feedline {

/// Every size and count that should follow the machine. docs/sizing.md explains them to users.
struct Limits {
  /// `memory` is the user's `--memory`, or 0 for the default.
  static Limits for_machine(const MachineSize& machine, std::uint64_t memory);

  unsigned cores = 1;

  /// All memory for buffers and listings, and its shares.
  std::uint64_t memory = 0;
  std::uint64_t listing_bytes = 0;
  std::uint64_t download_bytes = 0;     ///< Chunks that are arriving.
  std::uint64_t write_queue_bytes = 0;  ///< Chunks that have arrived, and wait for their disk.
  std::uint64_t prefetch_bytes = 0;     ///< Chunks that a sequential reader is about to read.
  std::uint64_t overflow_bytes = 0;     ///< Other chunks that no disk has taken.

  /// A RequestWindow's first size and its largest, in small requests.
  unsigned initial_window = 0;
  unsigned max_window = 0;

  unsigned writers_per_disk = 1;
  unsigned max_prefetches = 1;  ///< Of whole folders and models, for one view.
  unsigned open_files = 0;      ///< How many of the disk cache's files may stay open.
};

}  // namespace feedline
