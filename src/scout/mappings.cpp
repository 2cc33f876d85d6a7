#include "scout/mappings.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "scout/system_call.h"

namespace feedline::scout {
namespace {

constexpr std::uint64_t kPageBytes = 4096;

}  // namespace

bool Mappings::add(const Mapping& mapping) {
  if (count_ == mappings_.size()) {
    return false;
  }
  mappings_[count_++] = mapping;
  if (mapping.file >= 0) {
    close(mapping);
  } else {
    system_call(SYS_mprotect, mapping.start, mapping.length, PROT_READ);
  }
  return true;
}

void Mappings::remove(std::uintptr_t start, std::uint64_t length) {
  const auto removed = std::ranges::remove_if(all(), [&](const Mapping& mapping) {
    const bool is_removed = mapping.start >= start && mapping.start < start + length;
    if (is_removed && mapping.file >= 0) {
      system_call(SYS_close, mapping.file);
    }
    return is_removed;
  });
  count_ -= removed.size();
}

Mappings::Mapping* Mappings::find(std::uintptr_t address) {
  const std::span<Mapping> mappings = all();
  const auto found = std::ranges::find_if(
      mappings, [&](const Mapping& mapping) { return address - mapping.start < mapping.length; });
  return found != mappings.end() ? &*found : nullptr;
}

void Mappings::open(Mapping& mapping, std::uintptr_t start, std::uint64_t length, bool has_bytes) {
  mapping.is_touched = true;
  has_touched_ = true;
  if (has_bytes) {
    system_call(SYS_mprotect, start, length, mapping.protection);
  } else {
    system_call(SYS_mmap, start, length, mapping.protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
}

void Mappings::close_touched() {
  if (std::exchange(has_touched_, false)) {
    for (Mapping& mapping : all()) {
      if (std::exchange(mapping.is_touched, false)) {
        close(mapping);
      }
    }
  }
}

void Mappings::copy_shared_page(const Mapping& mapping, std::uintptr_t address) {
  const std::uintptr_t page = address / kPageBytes * kPageBytes;
  std::array<char, kPageBytes> bytes;
  std::memcpy(bytes.data(), as_pointer<char>(page), kPageBytes);
  system_call(SYS_mmap, page, kPageBytes, mapping.protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  std::memcpy(as_pointer<char>(page), bytes.data(), kPageBytes);
}

/// The new mapping is private, so a write to it never reaches the file. A fault in it reads no other page.
void Mappings::close(const Mapping& mapping) {
  system_call(SYS_mmap, mapping.start, mapping.length, PROT_NONE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
              mapping.file, mapping.offset);
  system_call(SYS_madvise, mapping.start, mapping.length, MADV_RANDOM);
}

}  // namespace feedline::scout
