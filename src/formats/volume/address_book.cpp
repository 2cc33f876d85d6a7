#include "formats/volume/address_book.h"

#include "base/units.h"
#include "formats/volume/request_fields.h"

namespace feedline::volume {

FL_FIELDS(AddressBook::Pages, stores, sources)  // NOLINT(misc-use-internal-linkage)

namespace {

using Book = std::variant<AddressBook::Pages>;
constexpr std::array<std::string_view, 1> kBookFormats{"stores"};
constexpr std::uint64_t kMaxBookBytes = 64 * kMiB;

}  // namespace

Result<AddressBook::Pages> AddressBook::read() {
  const Result<std::string> bytes = read_file(file_, kMaxBookBytes);
  if (!bytes && bytes.error().kind == ErrorKind::not_found) {
    return Pages();
  }
  const Result<Book> book = decode_named<Book>(FL_TRY(bytes), kBookFormats);
  if (!book) {
    return fail(ErrorKind::failed, "{} is damaged. Remove it, and name each store again with --store", file_);
  }
  return std::get<Pages>(*book);
}

Result<> AddressBook::change(const std::function<void(Pages&)>& edit) {
  const MutexLock changing(changing_);
  Pages pages = FL_TRY(read());
  const std::string before = encode_named(Book(pages), kBookFormats);
  edit(pages);
  const std::string after = encode_named(Book(pages), kBookFormats);
  return after == before ? Result<>() : replace_file(file_, after);
}

}  // namespace feedline::volume
