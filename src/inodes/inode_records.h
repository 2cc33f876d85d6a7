// The records of an inode table, and how they are read without a lock.
#pragma once

#include <climits>
#include <cstddef>
#include <optional>

#include "inodes/record_allocator.h"
#include "metadata/listing_page.h"

namespace feedline {

enum class RecordState : std::uint8_t {
  free,
  linked,     ///< An inode to which its name resolves.
  unlinked,   ///< An inode whose name has gone, or now resolves to another.
  forgotten,  ///< A folder that the kernel has forgotten before its children.
  other,      ///< The root, an alias or an open state.
};

/// The record's text follows it: a name, a version, and perhaps the optional fields of a ListingEntry.
struct InodeRecord {
  std::uint32_t generation;
  RecordOffset next_in_bucket;
  RecordOffset parent;  ///< If 0, the inode is in no list and no bucket. An open state has its inode here.
  RecordOffset previous_sibling;
  RecordOffset next_sibling;
  std::uint32_t lookups;
  RecordOffset alias;     ///< If not 0, the record whose text replaces this one's.
  RecordOffset attached;  ///< The first child of a folder, or the open state of a file.
  std::uint64_t size;
  std::int64_t modified;
  std::uint16_t mode;
  std::uint8_t name_bytes;
  std::uint8_t version_bytes;
  std::uint8_t is_version_packed;
  EntryKind kind;
  RecordState state;
  std::uint8_t optional_bytes;

  [[nodiscard]] bool is_inode() const {
    return state == RecordState::linked || state == RecordState::unlinked;
  }
  [[nodiscard]] bool is_folder() const { return kind == EntryKind::folder; }
};

/// The fields of a record that no reader without the lock uses, by their place in it.
enum class RecordLink : std::uint8_t {
  next_in_bucket = offsetof(InodeRecord, next_in_bucket),
  previous_sibling = offsetof(InodeRecord, previous_sibling),
  next_sibling = offsetof(InodeRecord, next_sibling),
  first_child = offsetof(InodeRecord, attached),
};

/// A name and a version, as a record stores them. Most versions are digests in hexadecimal, which are packed
/// into half as many bytes.
class RecordText {
 public:
  RecordText(std::string_view name, std::string_view version, std::string_view optional_fields = "");
  explicit RecordText(const ListingEntry& entry)
      : RecordText(entry.name, entry.version, pack_optional_fields(entry)) {}

  [[nodiscard]] std::string_view name() const { return bytes().substr(0, name_bytes_); }
  [[nodiscard]] std::string version() const;
  [[nodiscard]] std::string_view optional_fields() const { return bytes().substr(size() - optional_bytes_); }

  [[nodiscard]] bool has_name_and_version_of(const RecordText& other) const {
    return name_bytes_ == other.name_bytes_ && is_packed_ == other.is_packed_ &&
           bytes().substr(0, size() - optional_bytes_) ==
               other.bytes().substr(0, other.size() - other.optional_bytes_);
  }
  bool operator==(const RecordText& other) const {
    return has_name_and_version_of(other) && optional_fields() == other.optional_fields();
  }

 private:
  friend class InodeRecords;

  explicit RecordText(const InodeRecord& record)
      : name_bytes_(record.name_bytes),
        version_bytes_(record.version_bytes),
        optional_bytes_(record.optional_bytes),
        is_packed_(record.is_version_packed != 0) {}

  [[nodiscard]] std::size_t size() const {
    return std::size_t{name_bytes_} + version_bytes_ + optional_bytes_;
  }
  [[nodiscard]] std::size_t words() const { return divide_up(size(), sizeof(InodeMemory::Word)); }
  [[nodiscard]] std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), size()};
  }

  std::uint8_t name_bytes_;
  std::uint8_t version_bytes_;
  std::uint8_t optional_bytes_ = 0;
  bool is_packed_;
  std::array<InodeMemory::Word, 2 * (UCHAR_MAX + 1) / sizeof(InodeMemory::Word)> words_{};
};

/// One thread at a time may call its methods, but any may use `watch`.
class InodeRecords {
 public:
  /// Tells a reader without the lock whether a record has changed since the watch began. It is a seqlock.
  /// What the reader has copied may be garbage until `is_unchanged` has returned true.
  class Watch {
   public:
    explicit Watch(const std::atomic<std::uint32_t>& sequence) : sequence_(sequence), seen_(sequence) {}
    [[nodiscard]] bool is_unchanged() const { return seen_ % 2 == 0 && sequence_ == seen_; }

   private:
    const std::atomic<std::uint32_t>& sequence_;
    const std::uint32_t seen_;
  };

  explicit InodeRecords(InodeMemory& memory) : memory_(memory), allocator_(memory) {}

  RecordAllocator& allocator() { return allocator_; }
  [[nodiscard]] const RecordAllocator& allocator() const { return allocator_; }

  /// It also covers the record's alias and open state, provided that `set` is called whenever they change.
  [[nodiscard]] Watch watch(RecordOffset offset) const { return Watch(sequences_[stripe_of(offset)]); }

  [[nodiscard]] InodeRecord get(RecordOffset offset) const {
    return memory_.load<InodeRecord>(allocator_.address_of(offset));
  }
  void set(RecordOffset offset, const InodeRecord& record);

  [[nodiscard]] RecordOffset link(RecordOffset offset, RecordLink which) const {
    return memory_.load<RecordOffset>(allocator_.address_of(offset) + std::to_underlying(which));
  }

  /// Unlike `set`, it doesn't disturb those who read the record meanwhile.
  void set_link(RecordOffset offset, RecordLink which, RecordOffset target) {
    memory_.store(allocator_.address_of(offset) + std::to_underlying(which), target);
  }

  template <class Change>
  void update(RecordOffset offset, Change change) {
    InodeRecord record = get(offset);
    change(record);
    set(offset, record);
  }

  /// The text of the record's alias, or else its own.
  [[nodiscard]] RecordText text_of(RecordOffset offset, const InodeRecord& record) const;

  /// Returns 0 if the memory is full.
  RecordOffset add(const InodeRecord& record, const RecordText& text);

  /// For a conversion, which keeps each inode at its offset.
  void add_at(RecordOffset offset, const InodeRecord& record, const RecordText& text);

  /// Does nothing for the offset 0. A transaction must not call `add` after this.
  void free(RecordOffset offset);

 private:
  static constexpr unsigned kStripeBits = 12;

  static std::size_t stripe_of(RecordOffset offset);
  void write(RecordOffset offset, InodeRecord record, const RecordText& text);

  InodeMemory& memory_;
  RecordAllocator allocator_;
  std::array<std::atomic<std::uint32_t>, 1U << kStripeBits> sequences_{};  // Odd during a change.
};

}  // namespace feedline
