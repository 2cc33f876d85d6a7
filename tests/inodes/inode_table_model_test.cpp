#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "base/packing.h"
#include "inodes/inode_table.h"
#include "support/scratch.h"

namespace feedline {
namespace {

Fd new_table_memory() {
  return Fd(::memfd_create("inodes", MFD_CLOEXEC));
}

std::uint64_t resident_bytes(const Fd& memory) {
  struct stat status{};
  ::fstat(memory.get(), &status);
  return static_cast<std::uint64_t>(status.st_blocks) * 512;
}

ListingEntry folder_entry(std::string name) {
  return {.name = std::move(name), .kind = EntryKind::folder};
}

std::string path_of_inode(InodeTable& table, InodeId id) {
  const std::optional<Inode> inode = table.find(id);
  return inode ? inode->folder + inode->entry.name : "(gone)";
}

std::set<InodeId> inodes_on_path(InodeTable& table, std::string_view path) {
  std::set<InodeId> ids;
  table.for_each_on_path(kRootInode, path,
                         [&](InodeId id, const Inode&) { EXPECT_TRUE(ids.insert(id).second); });
  return ids;
}

std::set<InodeId> open_inodes(InodeTable& table) {
  std::set<InodeId> ids;
  table.for_each_open([&](InodeId id, const Inode&) { ids.insert(id); });
  return ids;
}

TEST(InodeTableModel, AgreesWithAMapThroughRandomChangesAndRestarts) {
  struct Known {
    InodeId parent;
    ListingEntry entry;
    std::uint64_t lookups = 0;
    std::uint32_t opens = 0;
  };
  const Fd memory = new_table_memory();
  auto table = must(InodeTable::open(memory));
  const std::array folders{kRootInode, must(table->add_lookup(kRootInode, folder_entry("a"))),
                           must(table->add_lookup(kRootInode, folder_entry("b")))};
  std::map<InodeId, Known> files;
  std::map<std::pair<InodeId, std::string>, InodeId> names;
  std::vector<InodeId> all_ids;
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  const auto unlink = [&](InodeId id) {
    const auto name = names.find({files.at(id).parent, files.at(id).entry.name});
    if (name != names.end() && name->second == id) {
      names.erase(name);
    }
  };
  // The table grows past several splits of its index, and then shrinks.
  for (unsigned step = 0; step < 16'000; ++step) {
    const InodeId parent = folders[random() % folders.size()];
    const auto number = static_cast<unsigned>(random() % 2000);
    const ListingEntry entry{.name = std::to_string(number) + std::string(number % 60, 'x'),
                             .version = std::array{"", "0af3", "0AF3", "0af"}[random() % 4]};
    const InodeId id = all_ids.empty() ? 0 : all_ids[random() % all_ids.size()];
    const auto known = files.find(id);
    const auto action = static_cast<unsigned>(random() % 10);
    if (action < (step < 5000 ? 7U : 1U)) {
      InodeId& named = names[{parent, entry.name}];
      const InodeId found = must(table->add_lookup(parent, entry));
      if (named != 0 && files.at(named).entry.version == entry.version) {
        ASSERT_EQ(found, named);
      } else {
        ASSERT_TRUE(files.insert({found, {.parent = parent, .entry = entry}}).second);
        all_ids.push_back(named = found);
      }
      ++files.at(found).lookups;
    } else if (known == files.end()) {
      ASSERT_FALSE(table->find(id));
      ASSERT_FALSE(table->forget(id, 1));
    } else if (action < 8) {
      const std::optional<OpenState> opens = table->forget(id, 1);
      ASSERT_EQ(opens.has_value(), --known->second.lookups == 0);
      if (opens) {
        ASSERT_EQ(opens->cached, known->second.opens);
        unlink(id);
        files.erase(known);
      }
    } else if (action == 8) {
      must(table->rebind(id, parent, entry));
      unlink(id);
      known->second.parent = parent;
      known->second.entry = entry;
      names[{parent, entry.name}] = id;
    } else {
      const bool closes = known->second.opens > 0 && random() % 2 == 0;
      known->second.opens = closes ? known->second.opens - 1 : known->second.opens + 1;
      ASSERT_EQ(table->count_open(id, closes ? -1 : 1), known->second.opens);
    }
    if (step % 4000 != 3999) {
      continue;
    }
    table.reset();
    table = must(InodeTable::open(memory));
    std::set<InodeId> in_a = {folders[1]};
    std::set<InodeId> open;
    for (const auto& [file, expected] : files) {
      const Inode inode = table->find(file).value_or(Inode());
      const auto name = names.find({expected.parent, expected.entry.name});
      const InodeId named = name != names.end() ? name->second : 0;
      ASSERT_EQ(std::tie(inode.parent, inode.entry.name, inode.entry.version, inode.opens.cached),
                std::tie(expected.parent, expected.entry.name, expected.entry.version, expected.opens));
      ASSERT_EQ(inode.is_linked, named == file);
      ASSERT_EQ(table->child(expected.parent, expected.entry.name), named);
      if (expected.parent == folders[1]) {
        in_a.insert(file);
      }
      if (expected.opens > 0) {
        open.insert(file);
      }
    }
    ASSERT_EQ(inodes_on_path(*table, "a"), in_a);
    ASSERT_EQ(open_inodes(*table), open);
  }
}

TEST(InodeTableModel, APathVisitsItsFoldersAndEveryVersionAndNothingElse) {
  const auto table = must(InodeTable::open(new_table_memory()));
  const InodeId folder = must(table->add_lookup(kRootInode, folder_entry("train")));
  const InodeId old = must(table->add_lookup(folder, {.name = "file", .version = "v1"}));
  const InodeId current = must(table->add_lookup(folder, {.name = "file", .version = "v2"}));
  const InodeId other = must(table->add_lookup(folder, {.name = "other"}));
  const InodeId beside = must(table->add_lookup(kRootInode, {.name = "training"}));
  EXPECT_EQ(inodes_on_path(*table, "train/file"), (std::set{folder, old, current}));
  EXPECT_EQ(inodes_on_path(*table, "train/missing/file"), std::set{folder});
  EXPECT_EQ(inodes_on_path(*table, "train/"), (std::set{folder, old, current, other}));
  EXPECT_EQ(inodes_on_path(*table, ""), (std::set{folder, old, current, other, beside}));
}

TEST(InodeTableModel, AVisitGoesOnWhenTheNextInodesAreForgotten) {
  const auto table = must(InodeTable::open(new_table_memory()));
  std::vector<InodeId> ids;
  ids.reserve(900);
  for (int number = 0; number < 900; ++number) {
    ids.push_back(must(table->add_lookup(kRootInode, {.name = std::to_string(number)})));
  }
  std::size_t visits = 0;
  table->for_each_on_path(kRootInode, "", [&](InodeId, const Inode&) {
    for (std::size_t index = 100; visits == 0 && index < 800; ++index) {
      table->forget(ids[index], 1);
    }
    ++visits;
  });
  EXPECT_EQ(visits, 200U);
}

TEST(InodeTableModel, AFolderMayBeForgottenBeforeItsFiles) {
  const auto table = must(InodeTable::open(new_table_memory()));
  const InodeId folder = must(table->add_lookup(kRootInode, folder_entry("old")));
  const InodeId file = must(table->add_lookup(folder, {.name = "file"}));
  EXPECT_TRUE(table->forget(folder, 1));
  const InodeId next = must(table->add_lookup(kRootInode, folder_entry("new")));
  EXPECT_FALSE(table->find(file));
  EXPECT_EQ(table->child(next, "file"), 0U);
  EXPECT_TRUE(table->forget(file, 1));
  EXPECT_EQ(inodes_on_path(*table, ""), std::set{next});
}

TEST(InodeTableModel, AnInodeTakesAHundredBytesUntilItIsForgotten) {
  constexpr std::uint64_t kInodes = 20'000;
  const Fd memory = new_table_memory();
  const auto table = must(InodeTable::open(memory));
  const std::uint64_t empty = resident_bytes(memory);
  std::vector<InodeId> ids;
  ids.reserve(kInodes);
  for (std::uint64_t number = 0; number < kInodes; ++number) {
    ids.push_back(must(table->add_lookup(kRootInode, {.name = format_text("sample-{:09}.jpg", number),
                                                      .version = format_text("{:032x}", number)})));
  }
  EXPECT_LE(resident_bytes(memory) - empty, 112 * kInodes);
  for (const InodeId id : ids) {
    table->forget(id, 1);
  }
  EXPECT_LE(resident_bytes(memory) - empty, 16 * kInodes);
}

TEST(InodeTableModel, AReaderSeesWholeInodesWhileTheyChange) {
  const auto table = must(InodeTable::open(new_table_memory()));
  const InodeId folder = must(table->add_lookup(kRootInode, folder_entry("1")));
  const InodeId file = must(table->add_lookup(folder, {.name = "x", .version = "x", .size = 1}));
  std::atomic<bool> is_done = false;
  const std::jthread writer([&] {
    for (std::size_t round = 0; round < 3000; ++round) {
      const std::string text(1 + (round % 100), static_cast<char>('g' + (round % 20)));
      must(table->rebind(file, folder, {.name = text, .version = text, .size = text.size()}));
      must(table->rebind(folder, kRootInode, folder_entry(round % 2 == 0 ? "22" : "1")));
      table->forget(must(table->add_lookup(folder, folder_entry(text + '!'))), 1);
    }
    is_done = true;
  });
  while (!is_done) {
    const Inode inode = table->find(file).value_or(Inode());
    ASSERT_TRUE(inode.folder == "1/" || inode.folder == "22/") << inode.folder;
    ASSERT_EQ(inode.entry.name, inode.entry.version);
    ASSERT_EQ(inode.entry.name.size(), inode.entry.size);
  }
}

TEST(InodeTableModel, AWorkerThatIsKilledInMidChangeLeavesAWholeTable) {
  const Fd memory = new_table_memory();
  const InodeId kept = must(must(InodeTable::open(memory))->add_lookup(kRootInode, {.name = "kept"}));
  for (unsigned round = 0; round < 20; ++round) {
    auto table = must(InodeTable::open(memory));
    const pid_t worker = ::fork();
    std::mt19937 random(round);
    while (worker == 0) {  // NOLINT(bugprone-infinite-loop): the child runs until it is killed.
      const std::string name = std::to_string(random() % 3000);
      const InodeId id = table->add_lookup(kRootInode, {.name = name}).value_or(0);
      table->count_open(id, 1);
      if (random() % 3 == 0) {
        table->forget(id, UINT64_MAX);
      } else if (random() % 8 == 0) {
        std::ignore = table->rebind(id, kRootInode, {.name = name + "-renamed"});
      }
    }
    std::this_thread::sleep_for(3ms);
    ::kill(worker, SIGKILL);
    ::waitpid(worker, nullptr, 0);

    table = must(InodeTable::open(memory));
    const std::set<InodeId> all = inodes_on_path(*table, "");
    ASSERT_TRUE(all.contains(kept));
    ASSERT_TRUE(std::ranges::includes(all, open_inodes(*table)));
    for (const InodeId id : all) {
      const Inode inode = table->find(id).value_or(Inode());
      ASSERT_EQ(table->child(kRootInode, inode.entry.name) == id, inode.is_linked);
    }
  }
}

/// Writes a table as the first release does.
class FirstFormatTable {
 public:
  enum class State : std::uint8_t { free, linked, unlinked, alias };

  InodeId add(InodeId parent, const ListingEntry& entry, State state, const OpenState& opens = {},
              InodeId alias = 0) {
    constexpr std::uint32_t kGeneration = 7;
    constexpr std::size_t kHeadBytes = 72;
    const std::size_t offset = bytes_.size() / 16;
    const std::size_t units = (kHeadBytes + entry.name.size() + entry.version.size() + 15) / 16;
    bytes_ += pack(kGeneration, 0U, parent, std::uint64_t{2}, entry.size, std::int64_t{5}, opens,
                   static_cast<std::uint32_t>(alias), entry.mode, static_cast<std::uint8_t>(units),
                   static_cast<std::uint8_t>(entry.name.size()),
                   static_cast<std::uint8_t>(entry.version.size()), entry.kind, state);
    bytes_.resize((offset * 16) + kHeadBytes);
    bytes_.append(entry.name).append(entry.version).resize((offset + units) * 16);
    return (InodeId{kGeneration} << 32U) | offset;
  }

  Fd write() {
    Fd memory = new_table_memory();
    bytes_.replace(0, 16, pack(1U, static_cast<std::uint32_t>(bytes_.size() / 16), std::int64_t{123}));
    must(write_at(memory, bytes_, 0));
    return memory;
  }

 private:
  std::string bytes_ = std::string(16, '\0');
};

TEST(InodeTableModel, ATableOfTheFirstFormatKeepsItsNumbersAndIsGivenBack) {
  using State = FirstFormatTable::State;
  FirstFormatTable old;
  const InodeId folder = old.add(kRootInode, folder_entry("train"), State::linked);
  const InodeId freed = old.add(kRootInode, folder_entry("freed"), State::free);
  const InodeId orphan = old.add(freed, {.name = "orphan"}, State::linked);
  const InodeId replaced = old.add(folder, {.name = "0", .version = "old"}, State::unlinked);
  const InodeId alias = old.add(folder, {.name = "final", .version = "v2", .size = 9}, State::alias);
  const OpenState opens{.passthrough = 2, .backing_id = 3, .backing_tag = 4};
  const InodeId renamed = old.add(kRootInode, {.name = "draft", .mode = 0600}, State::linked, opens, alias);
  std::vector<InodeId> files;
  files.reserve(6000);
  for (int number = 0; number < 6000; ++number) {
    files.push_back(old.add(folder, {.name = std::to_string(number), .version = "c0ffee"}, State::linked));
  }
  const Fd memory = old.write();
  must(InodeTable::open(memory));
  const auto table = must(InodeTable::open(memory));

  EXPECT_EQ(table->created(), WallTime(Duration(123)));
  EXPECT_FALSE(table->find(freed));
  EXPECT_FALSE(table->find(alias));
  EXPECT_FALSE(table->find(orphan));
  EXPECT_TRUE(table->forget(orphan, 2));
  EXPECT_FALSE(table->find(replaced).value_or(Inode()).is_linked);
  const Inode inode = table->find(renamed).value_or(Inode());
  EXPECT_EQ(inode.folder + inode.entry.name + ' ' + inode.entry.version, "train/final v2");
  EXPECT_EQ(std::tuple(inode.entry.size, inode.entry.mode, inode.opens), std::tuple(9U, 0600, opens));
  EXPECT_EQ(open_inodes(*table), std::set{renamed});

  const std::uint64_t full = resident_bytes(memory);
  for (std::size_t number = 0; number < files.size(); ++number) {
    ASSERT_EQ(must(table->add_lookup(folder, {.name = std::to_string(number), .version = "c0ffee"})),
              files[number]);
    ASSERT_TRUE(table->forget(files[number], 3));
  }
  EXPECT_LT(resident_bytes(memory) + (files.size() * 60), full);
  for (int number = 0; number < 3000; ++number) {
    must(table->add_lookup(folder, {.name = format_text("new-{}", number)}));
  }
  EXPECT_TRUE(std::ranges::none_of(files, [&](InodeId id) { return table->find(id).has_value(); }));
  EXPECT_EQ(path_of_inode(*table, renamed), "train/final");
}

}  // namespace
}  // namespace feedline
