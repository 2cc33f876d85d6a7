// The inodes that the kernel knows, in shared memory that outlives the worker.
//
// A node's number is its place in the memory and a count of that place's uses, so it needs no index and is
// never given twice. Another's version of an object is another node, while our own writes and renames give a
// node a new label. Each change takes effect with one store, so a kill at any point leaves at worst a count
// too high, which only keeps a node for longer. docs/disk-formats.md has the layout.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "base/mutex.h"
#include "cache/catalog/listing.h"

namespace feedline {

using NodeId = std::uint64_t;
inline constexpr NodeId kRootNode = 1;

/// How the kernel has a large file open. It can't have it open in both ways at once.
struct Opens {
  std::uint32_t cached = 0;
  std::uint32_t passthrough = 0;
  std::int32_t backing_id = 0;
  std::uint32_t backing_tag = 0;  ///< Tells the backing file from a later copy of the object.
};

/// A root has no parent and no name.
struct Node {
  NodeId root = kRootNode;  ///< The top folder of its source.
  NodeId parent = 0;
  std::string folder;  ///< The prefix of the folder that holds it, below the root.
  Entry entry;
  Opens opens;
  bool named = true;  ///< Its name still leads to it.

  /// Of a folder, below the root.
  [[nodiscard]] std::string prefix() const { return parent == 0 ? "" : folder + entry.name + '/'; }
};

/// A name that the kernel is being told of. Its node is 0 if there is nothing of that name.
struct Shown {
  NodeId id = 0;
  Entry entry;
  Duration valid_for = 0s;
};

/// Takes the entries of a folder until it is full.
struct FolderSink {
  std::function<bool(const std::string& name)> has_room;
  std::function<void(const Shown& shown, std::uint64_t position)> add;
};

/// Thread-safe. One process at a time may use the memory.
class NodeTable {
 public:
  /// In a forest, each child of kRootNode is the root of a source.
  enum class Shape : std::uint8_t { tree, forest };

  /// `memory` is an empty file, or one that an earlier table used.
  static Result<std::unique_ptr<NodeTable>> open(const Fd& memory, Shape shape = Shape::tree);
  NodeTable(NodeTable&&) = delete;
  ~NodeTable();

  /// The node of this entry, which the kernel now knows once more.
  Result<NodeId> remember(NodeId parent, const Entry& entry);

  /// Returns false if the node is gone.
  bool remember_again(NodeId id);

  /// Returns the opens of a node that is gone with this.
  std::optional<Opens> forget(NodeId id, std::uint64_t count);

  std::optional<Node> find(NodeId id);
  void set_opens(NodeId id, const Opens& opens);

  /// Changes the count of cached opens, and returns it.
  std::uint32_t count_open(NodeId id, int change);
  void set_attributes(NodeId id, std::uint16_t mode, WallTime modified);
  WallTime modified(NodeId id);

  /// The node to which a name leads, or 0.
  NodeId child(NodeId parent, std::string_view name);

  /// The same for a path below a root.
  NodeId at_path(NodeId root, std::string_view path);

  /// The nodes in a folder, named or not. It looks at every node.
  std::vector<std::pair<NodeId, Entry>> children(NodeId parent);

  std::uint64_t lookups(NodeId id);

  /// Makes a node that of this entry. Another node of that name is retired.
  Result<> relabel(NodeId id, NodeId parent, const Entry& entry);

  /// The next `remember` of its name gives another node.
  void retire(NodeId id);

  /// The visitor may use the table.
  void for_each(const std::function<void(NodeId id, const Node& node)>& visit);

  /// When the memory was first used.
  [[nodiscard]] WallTime created() const;

 private:
  struct Header;
  struct Record;

  /// Counts from the start of the memory, in units of the records' alignment. 0 is none.
  using Place = std::uint32_t;

  NodeTable(char* memory, Shape shape) : memory_(memory), shape_(shape) {}

  [[nodiscard]] Header& header() const;
  [[nodiscard]] Record& at(Place place) const;

  // These need mutex_.
  [[nodiscard]] Record* live(NodeId id) const;
  [[nodiscard]] std::optional<Node> describe(NodeId id) const;
  [[nodiscard]] Record& label_of(Record& record) const;
  [[nodiscard]] NodeId id_of(Place place) const;
  Result<Place> make_record(NodeId parent, const Entry& entry);
  void give_back(Place place);
  Place* slot_of(NodeId parent, std::string_view name);
  void unlink(Record& record);
  Result<Place> allocate(std::size_t text_bytes);
  void rebuild(std::size_t buckets);

  char* const memory_;
  const Shape shape_;
  Mutex mutex_;                 // Guards the memory, and all of the below.
  std::vector<Place> buckets_;  // Chains of the named nodes, by a hash of parent and name.
  std::vector<Place> free_;     // Chains of free records, by size.
  std::size_t named_ = 0;
  Entry root_{.kind = Kind::folder};
};

}  // namespace feedline
