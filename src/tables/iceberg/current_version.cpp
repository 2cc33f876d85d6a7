#include "tables/iceberg/current_version.h"

#include <ranges>
#include <set>

#include "tables/iceberg/iceberg_metadata.h"

namespace feedline::table::iceberg {
namespace {

constexpr std::string_view kHintName = "version-hint.text";

/// In the order in which Iceberg looks for them.
constexpr auto kMetadataSuffixes =
    std::to_array<std::string_view>({".metadata.json", ".gz.metadata.json", ".metadata.json.gz"});

/// A table may have thousands of metadata files of several MiB. Of the files outside the highest version's
/// history, only this many are read for each criterion of `suspects_among`.
constexpr std::size_t kSuspectsPerCriterion = 16;
constexpr std::size_t kMaxConcurrentSuspects = 4;
constexpr std::size_t kMaxCandidatesNamed = 8;

struct MetadataFile {
  enum class Naming : std::uint8_t { file_system, catalog, other };

  std::string name;
  std::string stem;  // The name without its suffix.
  Naming naming = Naming::other;
  std::uint64_t version = 0;
  WallTime modified;
};

using MetadataFiles = std::vector<MetadataFile>;

std::optional<MetadataFile> as_metadata_file(const ListingEntry& entry) {
  std::string_view stem = entry.name;
  for (const std::string_view suffix : kMetadataSuffixes) {
    if (entry.name.ends_with(suffix) && entry.name.size() - suffix.size() < stem.size()) {
      stem = stem.substr(0, entry.name.size() - suffix.size());
    }
  }
  if (stem == entry.name || entry.name.starts_with('.') || entry.kind == EntryKind::folder) {
    return std::nullopt;
  }
  MetadataFile file{.name = entry.name, .stem = std::string(stem), .modified = entry.modified};
  // A file system table's unfinished commit is named by a bare UUID, which may begin with digits only.
  constexpr std::size_t kUuidCharacters = 36;
  const bool is_uuid = stem.size() == kUuidCharacters && std::ranges::count(stem, '-') == 4;
  stem.remove_prefix(stem.starts_with('v') ? 1 : 0);
  if (const auto version = parse_number<std::uint64_t>(stem.substr(0, stem.find('-'))); version && !is_uuid) {
    file.version = *version;
    file.naming = stem.contains('-') ? MetadataFile::Naming::catalog : MetadataFile::Naming::file_system;
  }
  return file;
}

/// What tells one version of a table from another.
struct Lineage {
  std::string table;  // Its UUID. Format 1 need not have one.
  std::int64_t updated = 0;

  static Lineage of(const Json& metadata) {
    const Json& updated = field_of(metadata, "last-updated-ms");
    return {.table = lower_case(json_string(metadata, "table-uuid")),
            .updated = updated.is_number() ? updated.get<std::int64_t>() : 0};
  }
};

/// The files outside the history of `highest` that could reveal a second table or a second line of commits:
/// the most recently written, those with the lowest versions, and those that repeat a version.
MetadataFiles suspects_among(const MetadataFiles& all, const MetadataFile& highest, const Json& metadata) {
  std::set<std::string> history{highest.name};
  for (const Json& entry : field_of(metadata, "metadata-log")) {
    history.emplace(last_component(json_string(entry, "metadata-file")));
  }
  std::map<std::uint64_t, std::size_t> repeats;
  MetadataFiles outside;
  for (const MetadataFile& file : all) {
    ++repeats[file.version];
    if (!history.contains(file.name)) {
      outside.push_back(file);
    }
  }
  MetadataFiles suspects;
  const auto take_first = [&](const auto& order, const auto& key) {
    std::ranges::sort(outside, order, key);
    const auto end = outside.begin() + std::min<std::ptrdiff_t>(kSuspectsPerCriterion, std::ssize(outside));
    suspects.insert(suspects.end(), outside.begin(), end);
    outside.erase(outside.begin(), end);
  };
  take_first(std::ranges::greater(), &MetadataFile::modified);
  take_first(std::ranges::less(), &MetadataFile::version);
  take_first(std::ranges::greater(),
             [&](const MetadataFile& file) { return std::pair(repeats[file.version] > 1, file.version); });
  return suspects;
}

class MetadataFolder {
 public:
  MetadataFolder(TableFiles& files, std::string path, const Cancel& cancel)
      : files_(files), path_(std::move(path)), cancel_(cancel) {}

  /// `all` is not empty.
  Result<CurrentVersion> choose(const MetadataFiles& all, bool has_hint) {
    hint_ = trim(has_hint ? FL_TRY(files_.read_whole(file_named(kHintName), cancel_)) : "");
    const auto with_naming = [&](MetadataFile::Naming naming) {
      MetadataFiles chosen = all;
      std::erase_if(chosen, [&](const MetadataFile& file) {
        // A file that follows neither convention counts only if the hint names it.
        const bool is_named = file.naming == MetadataFile::Naming::other && is_hinted(file);
        return (is_named ? MetadataFile::Naming::catalog : file.naming) != naming;
      });
      return chosen;
    };
    const MetadataFiles file_system_files = with_naming(MetadataFile::Naming::file_system);
    const MetadataFiles catalog_files = with_naming(MetadataFile::Naming::catalog);
    if (file_system_files.empty()) {
      return choose_catalog_version(catalog_files.empty() ? all : catalog_files);
    }
    const std::string name = FL_TRY(choose_file_system_version(file_system_files));
    CurrentVersion current = FL_TRY(read(name));
    if (!catalog_files.empty()) {
      // Some tools copy a REST catalog's current file to a vN name, for readers that have no catalog.
      hint_.clear();
      const CurrentVersion other = FL_TRY(choose_catalog_version(catalog_files));
      if (other.metadata != current.metadata) {
        return ambiguous("both a catalog and a writer without one have committed to it",
                         {name, std::string(last_component(other.key))});
      }
    }
    return current;
  }

  [[nodiscard]] std::unexpected<Error> ambiguous(std::string_view reason,
                                                 const std::vector<std::string>& candidates) const {
    std::string names;
    for (const std::string& name : candidates | std::views::take(kMaxCandidatesNamed)) {
      names += (names.empty() ? "" : ", ") + files_.name_of(file_named(name));
    }
    return fail(ErrorKind::failed,
                "the folder can't tell which version of the Iceberg table is current, since {}. Load it "
                "through its catalog with --catalog URL, or give the current metadata file as the source. "
                "Candidates: {}{}",
                reason, names, candidates.size() > kMaxCandidatesNamed ? " and more" : "");
  }

 private:
  [[nodiscard]] TableFile file_named(std::string_view name) const {
    return files_.file_at(join_path(path_, name));
  }

  [[nodiscard]] bool is_hinted(const MetadataFile& file) const {
    const std::string_view name = last_component(hint_);
    return !name.empty() && (name == file.name || name == file.stem || 'v' + hint_ == file.stem);
  }

  Result<CurrentVersion> read(const std::string& name) {
    const std::string key = file_named(name).key;
    return CurrentVersion{.key = key, .metadata = FL_TRY(read_metadata(files_, key, cancel_))};
  }

  /// Starts at the hinted version, and advances while the next version exists. Without a hint, it takes the
  /// highest version.
  Result<std::string> choose_file_system_version(MetadataFiles all) {
    std::ranges::sort(all, {}, [](const MetadataFile& file) { return file.name.size(); });
    std::map<std::uint64_t, std::string> versions;
    std::optional<std::uint64_t> hinted = parse_number<std::uint64_t>(hint_);
    for (const MetadataFile& file : all) {
      versions.try_emplace(file.version, file.name);
      hinted = is_hinted(file) ? file.version : hinted;
    }
    const auto& [highest, highest_name] = *versions.rbegin();
    if (hinted > highest) {
      // The hinted version may have been committed since the folder was listed.
      for (const std::string_view suffix : kMetadataSuffixes) {
        std::string name = format_text("v{}{}", *hinted, suffix);
        const Result<TableFile> found = files_.stat(file_named(name), cancel_);
        if (!failed_as(found, ErrorKind::not_found)) {
          FL_TRY(found);
          return name;
        }
      }
      return ambiguous(format_text("{} names version {}, which is missing", kHintName, *hinted),
                       {highest_name});
    }
    // The file of a stale hint may have been cleaned up.
    std::uint64_t version = hinted && versions.contains(*hinted) ? *hinted : highest;
    while (version < highest && versions.contains(version + 1)) {
      ++version;
    }
    return versions.at(version);
  }

  Result<CurrentVersion> choose_catalog_version(const MetadataFiles& all) {
    const MetadataFile& highest = *std::ranges::max_element(all, {}, [&](const MetadataFile& file) {
      return std::tuple(file.version, is_hinted(file), file.modified);
    });
    CurrentVersion current = FL_TRY(read(highest.name));
    current.is_inferred = !is_hinted(highest);
    FL_TRY(check_no_competing_version(highest, current.metadata,
                                      suspects_among(all, highest, current.metadata)));
    const auto hinted = std::ranges::find_if(all, [&](const MetadataFile& file) {
      return is_hinted(file) || parse_number<std::uint64_t>(hint_) == file.version;
    });
    if (hinted != all.end() && hinted->version != highest.version) {
      return ambiguous(format_text("{} does not name the highest version", kHintName),
                       {highest.name, hinted->name});
    }
    return current;
  }

  /// Fails if a suspect competes with `highest`. A failed commit that a later version has superseded doesn't
  /// compete.
  Result<> check_no_competing_version(const MetadataFile& highest, const Json& metadata,
                                      MetadataFiles suspects) {
    std::ranges::sort(suspects, std::ranges::greater(), &MetadataFile::version);
    std::vector<std::optional<Lineage>> lineages(suspects.size());
    FL_TRY(parallel_for(suspects.size(), kMaxConcurrentSuspects, [&](std::size_t index) -> Result<> {
      const Result<std::string> bytes = files_.read_whole(file_named(suspects[index].name), cancel_);
      // A file that has been cleaned up meanwhile, or that its writer never finished, is not the current one.
      if (failed_as(bytes, ErrorKind::not_found)) {
        return {};
      }
      if (const Result<Json> other = decode_metadata(FL_TRY(bytes))) {
        lineages[index] = Lineage::of(*other);
      }
      return {};
    }));
    const Lineage current = Lineage::of(metadata);
    std::set<std::string> tables{"", current.table};
    std::vector<std::string> candidates{highest.name};
    bool has_other_table = false;
    for (const auto& [file, lineage] : std::views::zip(suspects, lineages)) {
      if (!lineage) {
        continue;
      }
      const bool is_other_table = !current.table.empty() && tables.insert(lineage->table).second;
      const bool competes =
          !is_hinted(highest) && (file.version == highest.version || lineage->updated > current.updated);
      if (is_other_table || (competes && (lineage->table == current.table || lineage->table.empty()))) {
        candidates.push_back(file.name);
      }
      has_other_table = has_other_table || is_other_table;
    }
    if (candidates.size() == 1) {
      return {};
    }
    return ambiguous(has_other_table ? "it holds more than one table, as after a drop and a new create"
                                     : "it holds commits that compete, of which the catalog took only one",
                     candidates);
  }

  TableFiles& files_;
  const std::string path_;
  const Cancel& cancel_;
  std::string hint_;
};

}  // namespace

Result<std::optional<CurrentVersion>> find_current_version(TableFiles& files, const Cancel& cancel) {
  std::string path = files.address().path;
  std::vector<ListingEntry> entries = FL_TRY(files.list(path, cancel));
  const auto has_folder = [&](std::string_view name) {
    return std::ranges::any_of(entries, [&](const ListingEntry& entry) {
      return entry.name == name && entry.kind == EntryKind::folder;
    });
  };
  const bool has_other_log = has_folder("_delta_log") || has_folder(".hoodie");
  if (has_folder("metadata")) {
    path = join_path(path, "metadata");
    entries = FL_TRY(files.list(path, cancel));
  }
  MetadataFiles all;
  for (const ListingEntry& entry : entries) {
    if (std::optional<MetadataFile> file = as_metadata_file(entry)) {
      all.push_back(*std::move(file));
    }
  }
  if (all.empty()) {
    return std::nullopt;
  }
  MetadataFolder folder(files, path, cancel);
  CurrentVersion current =
      FL_TRY(folder.choose(all, std::ranges::contains(entries, kHintName, &ListingEntry::name)));
  if (has_other_log) {
    return folder.ambiguous("it also has the log of a Delta Lake or Hudi table, which may be newer",
                            {std::string(last_component(current.key))});
  }
  return current;
}

}  // namespace feedline::table::iceberg
