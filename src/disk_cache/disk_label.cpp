#include "disk_cache/disk_label.h"

#include "base/packing.h"
#include "base/units.h"
#include "crypto/hash.h"
#include "os/fd.h"

namespace feedline {
namespace {

constexpr std::uint64_t kLabelFormat = 1;
constexpr std::uint64_t kMaxLabelBytes = 64 * kKiB;

struct LabelHeader {
  std::uint64_t id;
  std::uint64_t weight;
  std::uint64_t shard_counts;
  std::uint64_t first_epoch;
  std::uint64_t unbroken_epoch;
};

}  // namespace

Result<std::optional<DiskLabel>> read_disk_label(const std::string& folder) {
  const std::string stored = read_file(folder + "/disk", kMaxLabelBytes).value_or("");
  std::string_view bytes = stored;
  const std::optional<std::uint64_t> checksum = unpack<std::uint64_t>(bytes);
  if (checksum != hash64(bytes)) {
    return std::nullopt;
  }
  if (const std::uint64_t format = unpack<std::uint64_t>(bytes).value_or(0); format != kLabelFormat) {
    return fail(
        ErrorKind::failed,
        "{}/disk has format {}, and this Feedline reads format {}. Upgrade Feedline, or choose another "
        "--cache-dir",
        folder, format, kLabelFormat);
  }
  const std::optional<LabelHeader> header = unpack<LabelHeader>(bytes);
  if (!header) {
    return std::nullopt;
  }
  return DiskLabel{
      .id = header->id,
      .weight = header->weight,
      .shard_counts = header->shard_counts,
      .first_epoch = header->first_epoch,
      .unbroken_epoch = header->unbroken_epoch,
      .members = unpack<std::uint64_t>(bytes, bytes.size() / sizeof(std::uint64_t)).value_or({})};
}

Result<> write_disk_label(const std::string& folder, const DiskLabel& label) {
  const LabelHeader header{.id = label.id,
                           .weight = label.weight,
                           .shard_counts = label.shard_counts,
                           .first_epoch = label.first_epoch,
                           .unbroken_epoch = label.unbroken_epoch};
  const std::string bytes = pack(kLabelFormat, header, label.members);
  return replace_file(folder + "/disk", pack(hash64(bytes)) + bytes, Durability::process_crash);
}

}  // namespace feedline
