#include "inodes/inode_table.h"

#include <sys/mman.h>

#include <set>

#include "support/scratch.h"

namespace feedline {
namespace {

TEST(InodeTable, ANewTableOnTheSameMemoryKnowsEveryInode) {
  const Fd memory(::memfd_create("nodes", 0));
  auto table = must(InodeTable::open(memory));
  const InodeId folder = must(table->add_lookup(kRootInode, {.name = "folder", .kind = EntryKind::folder}));
  std::map<std::string, InodeId> files;
  for (int number = 0; number < 3000; ++number) {
    const std::string name = std::to_string(number) + std::string(number % 200, 'x');
    files[name] = must(table->add_lookup(folder, {.name = name, .version = "v1"}));
  }
  table.reset();
  table = must(InodeTable::open(memory));
  for (const auto& [name, id] : files) {
    const Inode inode = table->find(id).value_or(Inode());
    EXPECT_EQ(inode.folder + inode.entry.name, "folder/" + name);
    EXPECT_EQ(must(table->add_lookup(folder, {.name = name, .version = "v1"})), id);
  }
}

TEST(InodeTable, AnInodeLastsUntilItIsForgottenAndItsNumberIsNeverReused) {
  const auto table = must(InodeTable::open(Fd(::memfd_create("nodes", 0))));
  const InodeId old = must(table->add_lookup(kRootInode, {.name = "file", .version = "v1"}));
  must(table->add_lookup(kRootInode, {.name = "file", .version = "v1"}));
  const InodeId current = must(table->add_lookup(kRootInode, {.name = "file", .version = "v2"}));
  EXPECT_FALSE(table->forget(old, 1));
  EXPECT_EQ(table->find(old).value_or(Inode()).entry.version, "v1");
  EXPECT_TRUE(table->forget(old, 1));
  const InodeId other = must(table->add_lookup(kRootInode, {.name = "next", .version = "v1"}));
  EXPECT_FALSE(table->find(old));
  EXPECT_EQ((std::set{old, current, other}).size(), 3U);
  EXPECT_EQ(must(table->add_lookup(kRootInode, {.name = "file", .version = "v2"})), current);
}

}  // namespace
}  // namespace feedline
