#include "crypto/checksum.h"

#include <aws/checksums/checksums.h>
#include <aws/checksums/crc.h>

#include <bit>
#include <mutex>

#include "base/packing.h"
#include "base/units.h"

namespace feedline {
namespace {

/// A piece of this size stays in the processor's cache between being read and being summed.
constexpr std::uint64_t kSummedPieceBytes = 256 * kKiB;

/// The library chooses the functions that suit this processor, and that step is not thread-safe.
void prepare_crcs() {
  static std::once_flag prepared;
  std::call_once(prepared, [] { aws_checksums_library_init(aws_default_allocator()); });
}

std::uint32_t crc32_in(std::string_view bytes) {
  return std::byteswap(unpack<std::uint32_t>(bytes).value_or(0));
}

}  // namespace

Checksum::Checksum(Algorithm algorithm) : algorithm_(algorithm) {
  if (algorithm == Algorithm::md5) {
    digest_.emplace(Digest::Algorithm::md5);
  } else if (algorithm == Algorithm::sha1) {
    digest_.emplace(Digest::Algorithm::sha1);
  } else if (algorithm == Algorithm::sha256) {
    digest_.emplace(Digest::Algorithm::sha256);
  } else {
    prepare_crcs();
  }
}

Checksum& Checksum::add(std::string_view bytes) {
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  if (digest_) {
    digest_->add(bytes);
  } else if (algorithm_ == Algorithm::crc64nvme) {
    crc_ = aws_checksums_crc64nvme_ex(data, bytes.size(), crc_);
  } else {
    const auto extend = algorithm_ == Algorithm::crc32 ? aws_checksums_crc32_ex : aws_checksums_crc32c_ex;
    crc_ = extend(data, bytes.size(), static_cast<std::uint32_t>(crc_));
  }
  return *this;
}

std::string Checksum::finish() {
  if (digest_) {
    return digest_->finish();
  }
  const std::uint64_t crc = std::exchange(crc_, 0);
  return algorithm_ == Algorithm::crc64nvme ? pack(std::byteswap(crc))
                                            : pack(std::byteswap(static_cast<std::uint32_t>(crc)));
}

Result<std::string> checksum_of(Checksum::Algorithm algorithm, const Payload& bytes, const Cancel& cancel) {
  Checksum checksum(algorithm);
  std::string piece;
  for (std::uint64_t done = 0; done < bytes.size; done += piece.size()) {
    if (cancel()) {
      return cancelled();
    }
    piece.resize(std::min(kSummedPieceBytes, bytes.size - done));
    FL_TRY(bytes.read(done, piece));
    checksum.add(piece);
  }
  return checksum.finish();
}

std::string combine_crc32c(std::string_view first, std::string_view second, std::uint64_t second_size) {
  prepare_crcs();
  return pack(std::byteswap(aws_checksums_crc32c_combine(crc32_in(first), crc32_in(second), second_size)));
}

}  // namespace feedline
