#include "hub_cache/tree_file.h"

#include "base/lenient_json.h"
#include "sources/content_hash.h"
#include "sources/escaped_names.h"

namespace feedline::hub_cache {
namespace {

/// About 150,000 files.
constexpr std::uint64_t kMaxTreeFileBytes = 32 * kMiB;

Json tree_entry_for(const Object& file) {
  if (!is_sha256(file.version)) {
    return {{"size", file.size}, {"blob_id", file.version}};
  }
  // In the place of a large file, Git has this text.
  const std::string pointer = format_text(
      "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n", file.version, file.size);
  return {{"size", file.size},
          {"blob_id", to_hex(git_blob_digest(pointer.size()).add(pointer).finish())},
          {"lfs_sha256", file.version},
          {"lfs_size", file.size}};
}

}  // namespace

Result<std::string> make_tree_file(View& snapshot, const Cancel& cancel) {
  const auto as_text = [](const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::string files;
  const TreeWalker::Visitor add = [&](const std::string& prefix, const ListingEntry& entry) -> Result<> {
    const Object file = object_for(snapshot.origin(), prefix, entry);
    files += format_text("{}{}:{}", files.empty() ? "" : ",", as_text(key_of_path(file.key)),
                         as_text(tree_entry_for(file)));
    return files.size() > kMaxTreeFileBytes ? fail(ErrorKind::too_large, "the commit has too many files")
                                            : Result<>();
  };
  const TreeWalker::OnError give_up = [](Error error) { return Result<>(std::unexpect, std::move(error)); };
  FL_TRY(snapshot.walker().walk("", add, give_up, cancel));
  return format_text(R"({{"format_version":1,"files":{{{}}}}})", files);
}

}  // namespace feedline::hub_cache
