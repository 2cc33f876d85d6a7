#include "volumes/known_addresses.h"

#include "base/units.h"
#include "volumes/types/volume_fields.h"

namespace feedline::volume {

FL_FIELDS(KnownAddresses::Addresses, stores, sources)  // NOLINT(misc-use-internal-linkage)

namespace {

using AddressesFile = std::variant<KnownAddresses::Addresses>;
constexpr std::array<std::string_view, 1> kAddressesFormats{"stores"};
constexpr std::uint64_t kMaxAddressesBytes = 64 * kMiB;

}  // namespace

Result<KnownAddresses::Addresses> KnownAddresses::read() {
  const Result<std::string> bytes = read_file(file_, kMaxAddressesBytes);
  if (failed_as(bytes, ErrorKind::not_found)) {
    return Addresses();
  }
  const Result<AddressesFile> decoded = decode_named<AddressesFile>(FL_TRY(bytes), kAddressesFormats);
  if (!decoded) {
    return fail(ErrorKind::failed, "{} is damaged. Remove it, and name each store again with --store", file_);
  }
  return std::get<Addresses>(*decoded);
}

Result<> KnownAddresses::update(const std::function<void(Addresses&)>& edit) {
  const MutexLock lock(update_mutex_);
  Addresses addresses = FL_TRY(read());
  const std::string before = encode_named(AddressesFile(addresses), kAddressesFormats);
  edit(addresses);
  const std::string after = encode_named(AddressesFile(addresses), kAddressesFormats);
  return after == before ? Result<>() : replace_file(file_, after);
}

}  // namespace feedline::volume
