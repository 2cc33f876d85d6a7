#include "core/limits.h"

#include <algorithm>

#include "base/units.h"
#include "core/object.h"
#include "core/request_window.h"

namespace feedline {
namespace {

/// The job needs most of the memory, for its tensors and for the page cache.
constexpr std::uint64_t kDefaultMemoryShare = 16;
constexpr std::uint64_t kMinDefaultMemory = 512 * kMiB;
constexpr std::uint64_t kMaxDefaultMemory = 64 * kGiB;

/// A core receives about 0.6 GB/s over TLS. The first window would keep a quarter of the cores busy.
constexpr std::uint64_t kInitialWindowPerCore = 2 * kLargeRequestWeight;
constexpr std::uint64_t kMinInitialWindow = 32 * kLargeRequestWeight;

/// 2,048 large requests carry 100 GB/s, and stay well within the ports that a client has for one server.
constexpr std::uint64_t kMaxWindow = 2048 * kLargeRequestWeight;

/// A request in flight takes two descriptors, and several sources may be busy at once.
constexpr std::uint64_t kDescriptorsPerRequest = 4;
constexpr std::uint64_t kOpenFilesShare = 4;
constexpr std::uint64_t kMaxOpenFiles = 262'144;

/// A writer copies 2 GB/s into the page cache, so this many fill an NVMe disk even while some wait.
constexpr unsigned kMaxWritersPerDisk = 8;

constexpr unsigned kMinPrefetches = 16;

}  // namespace

Limits Limits::for_machine(const MachineSize& machine, std::uint64_t memory) {
  if (memory == 0) {
    memory = std::clamp(machine.memory_bytes / kDefaultMemoryShare, kMinDefaultMemory, kMaxDefaultMemory);
  }
  const std::uint64_t download_bytes = memory * 3 / 16;
  const std::uint64_t max_window = std::clamp(std::min(download_bytes / kChunkBytes * kLargeRequestWeight,
                                                       machine.max_descriptors / kDescriptorsPerRequest),
                                              kMinInitialWindow, kMaxWindow);
  return {.cores = machine.cores,
          .memory = memory,
          .listing_bytes = memory * 3 / 16,
          .download_bytes = download_bytes,
          .write_queue_bytes = memory / 16,
          .prefetch_bytes = memory * 6 / 16,
          .overflow_bytes = memory * 3 / 16,
          .initial_window = static_cast<unsigned>(
              std::clamp(machine.cores * kInitialWindowPerCore, kMinInitialWindow, max_window)),
          .max_window = static_cast<unsigned>(max_window),
          .writers_per_disk = std::min(machine.cores + 1, kMaxWritersPerDisk),
          .max_prefetches = std::max(machine.cores, kMinPrefetches),
          .open_files =
              static_cast<unsigned>(std::min(machine.max_descriptors / kOpenFilesShare, kMaxOpenFiles))};
}

}  // namespace feedline
