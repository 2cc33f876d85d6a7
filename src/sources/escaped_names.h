// The mapping between a source's keys and the paths that show them. docs/semantics.md has it for users.
//
// Nearly every key is its own path. A part of a key that can't be the name of a file is shown behind one of
// four prefixes, with "%" written as "%25" and NUL as "%00":
//
//   feedline~name~TEXT  An empty part, "." or "..", or one that has a NUL, is reserved or looks escaped.
//   feedline~file~TEXT  A file that has the name of a folder, or whose key ends in a slash.
//   feedline~link~TEXT  A link that has the name of a folder or of a file.
//   feedline~part~TEXT  A folder that stands for the start of a name that is too long. The rest is inside it.
//
// A path alone gives its key. The other direction also depends on which names clash, so listings decide it.
// The cache, peers and frontends all use paths, and `with_escaped_names` turns them into keys for the source.
#pragma once

#include <memory>
#include <optional>

#include "sources/source.h"

namespace feedline {

enum class Escape : std::uint8_t { name, file, link, part };

/// The prefix that a name has, if any.
std::optional<Escape> escape_of(std::string_view name);

/// Whether this is the name of one of the hidden objects that Feedline itself puts in a source.
bool is_internal_name(std::string_view name);

/// Whether one part of a key has to be escaped, whatever its neighbours are.
bool needs_escape(std::string_view part);

/// The path of one part of a key: a name, after any `part` folders. With `Escape::name`, a part that needs no
/// escape stays as it is.
std::string escape_name(std::string_view part, Escape escape = Escape::name);

/// One part of a key, as a path has it.
struct PathPart {
  std::string_view spelling;     ///< Its `part` folders and its name, with no slash at the end.
  std::string text;              ///< As the key has it.
  std::optional<Escape> escape;  ///< That of its last name, if it counts there.
  bool is_folder = false;
};

std::vector<PathPart> parts_of_path(std::string_view path);

/// A quick test: if it is false, the path is its own key.
bool has_escapes(std::string_view path);

/// The key that a path stands for. What is not escaped stays as it is, so a key such as "a//b" is also a path
/// of itself. A prefix gives a prefix, which for a `part` folder doesn't end in a slash.
std::string key_of_path(std::string_view path);

/// The `part` folders at the end of a prefix, each with its slash. Usually there are none.
std::string_view part_folders_of(std::string_view prefix);

/// The path of a key or a prefix, as it shows unless its last name clashes. `last` is the escape of that
/// name. A link's path is that of its key without the suffix.
std::string path_of_key(std::string_view key, Escape last = Escape::name);

/// Whether a listing could show each escaped name of this path or prefix, spelled as it is.
bool is_spelled_as_listed(std::string_view path);

/// A file or a link has two paths: the usual one, and one for when its name clashes. Given either, this
/// returns the other.
std::string other_path_of(std::string_view path, bool is_link);

/// Wraps a source, and its writer, to take paths in place of keys. On a page of a listing, each key begins
/// with the request's prefix and continues unescaped, so that the source's order is preserved.
std::unique_ptr<Source> with_escaped_names(std::unique_ptr<Source> source);

}  // namespace feedline
