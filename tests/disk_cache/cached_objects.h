#pragma once

#include <filesystem>

#include "disk_cache/disk_cache.h"
#include "support/scratch.h"

namespace feedline {

/// A disk cache, and objects with known bytes to put into it.
class CachedObjects : public testing::Test {
 protected:
  static constexpr PrincipalId kPrincipal = 1;
  static constexpr std::uint64_t kSmallBytes = 5000;
  static constexpr WallTime kPinnedForGood{2 * kForever};

  static Object object_named(std::string key, std::uint64_t size = kSmallBytes, std::string version = "1") {
    return {.origin = "s3://data", .key = std::move(key), .version = std::move(version), .size = size};
  }

  static std::vector<Object> small_objects(const std::string& folder, std::size_t count) {
    std::vector<Object> made;
    made.reserve(count);
    for (std::size_t number = 0; number < count; ++number) {
      made.push_back(object_named(format_text("{}/{}", folder, number)));
    }
    return made;
  }

  /// They differ for each version and chunk, but not for each name, so that an object can be renamed.
  static std::string bytes_of_chunk(const Object& object, std::uint64_t chunk) {
    static const std::string pool = noise(2 * kChunkBytes);
    const std::string seed =
        format_text("{} {} {}", object.is_small() ? object.key : "", object.version, chunk);
    return pool.substr(std::hash<std::string>()(seed) % kChunkBytes, object.bytes_in(chunk));
  }

  bool write(const Object& object, std::uint64_t chunk, const AdmissionOptions& admission = {}) const {
    DiskSpace::ReservationPtr reservation = disk_cache->reserve(object.bytes_in(chunk), admission);
    return reservation &&
           disk_cache->write(object, chunk, bytes_of_chunk(object, chunk), kPrincipal, reservation);
  }

  void write_all(const std::vector<Object>& written, const AdmissionOptions& admission = {}) const {
    for (const Object& object : written) {
      for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
        ASSERT_TRUE(write(object, chunk, admission)) << object.key;
      }
    }
  }

  /// Also expects the right bytes from each hit.
  [[nodiscard]] std::size_t count_misses(const std::vector<Object>& wanted) const {
    std::size_t misses = 0;
    for (const Object& object : wanted) {
      for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
        std::string bytes(object.bytes_in(chunk), '\0');
        const bool is_hit =
            disk_cache->read(object, kPrincipal, chunk * kChunkBytes, bytes) == DiskCache::ReadResult::hit;
        EXPECT_TRUE(!is_hit || bytes == bytes_of_chunk(object, chunk));
        misses += is_hit ? 0 : 1;
      }
    }
    return misses;
  }

  /// The data files of all cache folders in the scratch folder.
  [[nodiscard]] std::vector<std::filesystem::path> data_files() const {
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch.path())) {
      if (entry.path().native().substr(scratch.path().size()).contains("/data") && entry.is_regular_file()) {
        files.push_back(entry.path());
      }
    }
    return files;
  }

  const Scratch scratch;
  std::unique_ptr<DiskCache> disk_cache;
};

}  // namespace feedline
