#include "inodes/inode_records.h"

#include <algorithm>

namespace feedline {
namespace {

constexpr std::string_view kLowerHexDigits = "0123456789abcdef";
constexpr unsigned kHexDigitBits = 4;

constexpr std::uint8_t kNoDigit = 0xFF;

/// The value of each lower-case hexadecimal digit. Digests are random, so comparisons would be mispredicted.
constexpr auto kDigitValues = [] {
  std::array<std::uint8_t, UCHAR_MAX + 1> values{};
  values.fill(kNoDigit);
  for (std::size_t value = 0; value < kLowerHexDigits.size(); ++value) {
    values[static_cast<unsigned char>(kLowerHexDigits[value])] = static_cast<std::uint8_t>(value);
  }
  return values;
}();

std::uint8_t value_of_digit(char digit) {
  return kDigitValues[static_cast<unsigned char>(digit)];
}

std::uint32_t units_for(std::size_t text_bytes) {
  return static_cast<std::uint32_t>(divide_up(sizeof(InodeRecord) + text_bytes, InodeMemory::kUnitBytes));
}

}  // namespace

RecordText::RecordText(std::string_view name, std::string_view version, std::string_view optional_fields)
    : name_bytes_(static_cast<std::uint8_t>(name.size())),
      version_bytes_(static_cast<std::uint8_t>(version.size())),
      is_packed_(version_bytes_ % 2 == 0 &&
                 std::ranges::all_of(version, [](char digit) { return value_of_digit(digit) != kNoDigit; })) {
  version_bytes_ = static_cast<std::uint8_t>(is_packed_ ? version_bytes_ / 2 : version_bytes_);
  char* next = reinterpret_cast<char*>(words_.data());
  next += name.copy(next, name_bytes_);
  // Only a version far longer than any object store's leaves no room.
  if (size() + optional_fields.size() <= sizeof(words_)) {
    optional_bytes_ =
        static_cast<std::uint8_t>(optional_fields.copy(next + version_bytes_, optional_fields.size()));
  }
  if (!is_packed_) {
    version.copy(next, version_bytes_);
    return;
  }
  for (std::size_t index = 0; index < version_bytes_; ++index) {
    next[index] = static_cast<char>((value_of_digit(version[2 * index]) << kHexDigitBits) |
                                    value_of_digit(version[(2 * index) + 1]));
  }
}

std::string RecordText::version() const {
  const std::string_view stored = bytes().substr(name_bytes_, version_bytes_);
  if (!is_packed_) {
    return std::string(stored);
  }
  std::string digits(2 * stored.size(), '\0');
  for (std::size_t index = 0; index < stored.size(); ++index) {
    const auto byte = static_cast<unsigned char>(stored[index]);
    digits[2 * index] = kLowerHexDigits[byte >> kHexDigitBits];
    digits[(2 * index) + 1] = kLowerHexDigits[byte % kLowerHexDigits.size()];
  }
  return digits;
}

void InodeRecords::set(RecordOffset offset, const InodeRecord& record) {
  std::atomic<std::uint32_t>& sequence = sequences_[stripe_of(offset)];
  const std::uint32_t before = sequence.load(std::memory_order_relaxed);
  sequence.store(before + 1, std::memory_order_relaxed);
  memory_.store(allocator_.address_of(offset), record);  // Each word is a release store.
  sequence.store(before + 2, std::memory_order_release);
}

RecordText InodeRecords::text_of(RecordOffset offset, const InodeRecord& record) const {
  RecordText text(record.alias != 0 ? get(record.alias) : record);
  memory_.load_words(allocator_.address_of(record.alias != 0 ? record.alias : offset) + sizeof(InodeRecord),
                     std::span(text.words_).first(text.words()));
  return text;
}

RecordOffset InodeRecords::add(const InodeRecord& record, const RecordText& text) {
  const RecordOffset offset = allocator_.allocate(units_for(text.size()));
  if (offset != 0) {
    write(offset, record, text);
  }
  return offset;
}

void InodeRecords::add_at(RecordOffset offset, const InodeRecord& record, const RecordText& text) {
  allocator_.place_converted(offset, units_for(text.size()));
  write(offset, record, text);
}

void InodeRecords::free(RecordOffset offset) {
  if (offset == 0) {
    return;
  }
  InodeRecord record = get(offset);
  record.state = RecordState::free;
  set(offset, record);
  allocator_.free(offset,
                  units_for(std::size_t{record.name_bytes} + record.version_bytes + record.optional_bytes));
}

/// Offsets are multiples of the record size, so they are mixed by Fibonacci hashing.
std::size_t InodeRecords::stripe_of(RecordOffset offset) {
  return (offset * 2'654'435'769U) >> (32 - kStripeBits);
}

void InodeRecords::write(RecordOffset offset, InodeRecord record, const RecordText& text) {
  record.name_bytes = text.name_bytes_;
  record.version_bytes = text.version_bytes_;
  record.optional_bytes = text.optional_bytes_;
  record.is_version_packed = text.is_packed_ ? 1 : 0;
  memory_.store_words(allocator_.address_of(offset) + sizeof(InodeRecord),
                      std::span(text.words_).first(text.words()));
  set(offset, record);
}

}  // namespace feedline
