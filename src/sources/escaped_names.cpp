#include "sources/escaped_names.h"

#include <algorithm>
#include <array>
#include <climits>
#include <utility>

#include "crypto/hash.h"

namespace feedline {
namespace {

/// They begin with a letter, since globs and most loaders pass over names that begin with a dot.
constexpr std::string_view kEscapeMark = "feedline~";
constexpr auto kEscapePrefixes =
    std::to_array<std::string_view>({"feedline~name~", "feedline~file~", "feedline~link~", "feedline~part~"});
constexpr std::size_t kEscapePrefixBytes = kEscapePrefixes.front().size();

/// What follows kInternalPrefix in the names of Feedline's hidden objects.
constexpr auto kInternalNameKinds =
    std::to_array<std::string_view>({"attributes", "upload-", "claim-", "probe"});

/// A long name is cut well before the limit, so that its last piece is long enough to keep the extension.
constexpr std::size_t kPartFolderBytes = 200;
constexpr std::size_t kMaxUtf8Continuation = 3;

std::string encode_text(std::string_view text) {
  std::string encoded;
  for (const char byte : text) {
    if (byte == '%' || byte == '\0') {
      encoded += byte == '%' ? "%25" : "%00";
    } else {
      encoded += byte;
    }
  }
  return encoded;
}

/// No other percent sequence is decoded, so a name can't give a slash.
std::string decode_text(std::string_view name) {
  std::string text;
  for (name.remove_prefix(kEscapePrefixBytes); !name.empty();) {
    const bool is_nul = name.starts_with("%00");
    text += is_nul ? '\0' : name.front();
    name.remove_prefix(is_nul || name.starts_with("%25") ? 3 : 1);
  }
  return text;
}

/// How much of a long text goes into one `part` folder. It ends between characters, since it is sent as a
/// prefix.
std::size_t part_folder_length(std::string_view text) {
  std::size_t length = 0;
  for (std::size_t encoded = 0; encoded < kPartFolderBytes; ++length) {
    encoded += encode_text(text.substr(length, 1)).size();
  }
  const std::size_t most = length + kMaxUtf8Continuation;
  while (length < most && (static_cast<unsigned char>(text[length]) & 0xC0U) == 0x80U) {
    ++length;
  }
  return length;
}

/// Takes one part of a key off the front of a path, with the `part` folders that it begins with.
PathPart take_path_part(std::string_view& path) {
  PathPart part;
  const std::string_view start = path;
  for (;;) {
    const std::string_view name = path.substr(0, path.find('/'));
    part.is_folder = name.size() < path.size();
    part.escape = escape_of(name);
    part.spelling = start.substr(0, start.size() - path.size() + name.size());
    path.remove_prefix(name.size() + (part.is_folder ? 1 : 0));
    // Only a folder can stand for the start of a name, and only a file or a link is renamed by a clash.
    if (part.escape != Escape::name && part.is_folder != (part.escape == Escape::part)) {
      part.escape.reset();
    }
    if (part.escape) {
      part.text += decode_text(name);
    } else if (!part.text.empty() && is_internal_name(name)) {
      // The hidden objects of a `part` folder lie in the real folder, each under a name of its own.
      part.text = format_text("{}-{:016x}", name, hash64(part.text));
    } else {
      part.text += name;
    }
    if (part.escape != Escape::part || path.empty()) {
      return part;
    }
  }
}

}  // namespace

std::optional<Escape> escape_of(std::string_view name) {
  const auto* found = std::ranges::find(kEscapePrefixes, name.substr(0, kEscapePrefixBytes));
  if (found == kEscapePrefixes.end()) {
    return std::nullopt;
  }
  return static_cast<Escape>(found - kEscapePrefixes.begin());
}

bool is_internal_name(std::string_view name) {
  return name.starts_with(kInternalPrefix) &&
         std::ranges::any_of(kInternalNameKinds, [&](std::string_view kind) {
           return name.substr(kInternalPrefix.size()).starts_with(kind);
         });
}

bool needs_escape(std::string_view part) {
  return part.empty() || part == "." || part == ".." || part.size() > NAME_MAX || part.contains('\0') ||
         part.starts_with(kInternalPrefix) || (part.starts_with(kEscapeMark) && escape_of(part));
}

std::string escape_name(std::string_view part, Escape escape) {
  if (escape == Escape::name && !needs_escape(part)) {
    return std::string(part);
  }
  std::string path;
  while (kEscapePrefixBytes + encode_text(part).size() > NAME_MAX) {
    const std::size_t length = part_folder_length(part);
    path.append(kEscapePrefixes[std::to_underlying(Escape::part)]);
    path.append(encode_text(part.substr(0, length))).push_back('/');
    part.remove_prefix(length);
  }
  return path.append(kEscapePrefixes[std::to_underlying(escape)]).append(encode_text(part));
}

std::vector<PathPart> parts_of_path(std::string_view path) {
  std::vector<PathPart> parts;
  while (!path.empty()) {
    parts.push_back(take_path_part(path));
  }
  return parts;
}

bool has_escapes(std::string_view path) {
  return path.contains(kEscapeMark);
}

std::string key_of_path(std::string_view path) {
  if (!has_escapes(path)) {
    return std::string(path);
  }
  std::string key;
  for (const PathPart& part : parts_of_path(path)) {
    key.append(part.text).append(part.is_folder && part.escape != Escape::part ? "/" : "");
  }
  return key;
}

std::string_view part_folders_of(std::string_view prefix) {
  if (!has_escapes(prefix)) {
    return "";
  }
  const PathPart last = parts_of_path(prefix).back();
  return last.escape == Escape::part ? prefix.substr(prefix.size() - last.spelling.size() - 1) : "";
}

std::string path_of_key(std::string_view key, Escape last) {
  std::string path;
  for (std::size_t slash = 0; (slash = key.find('/')) != std::string_view::npos;
       key.remove_prefix(slash + 1)) {
    path.append(escape_name(key.substr(0, slash))).push_back('/');
  }
  return key.empty() && last == Escape::name ? path : path + escape_name(key, last);
}

bool is_spelled_as_listed(std::string_view path) {
  return std::ranges::all_of(parts_of_path(path), [](const PathPart& part) {
    if (!escape_of(part.spelling) || part.escape == Escape::part) {
      return true;
    }
    // An object whose key ends in a slash is always shown as a clash.
    const bool is_nameless = part.text.empty() && !part.is_folder;
    return part.escape && !is_internal_name(part.text) &&
           part.spelling == escape_name(part.text, is_nameless ? Escape::file : *part.escape);
  });
}

std::string other_path_of(std::string_view path, bool is_link) {
  const PathPart last = path.empty() ? PathPart() : parts_of_path(path).back();
  const bool has_clash = last.escape == Escape::file || last.escape == Escape::link;
  const Escape clash = is_link ? Escape::link : Escape::file;
  return std::string(path.substr(0, path.size() - last.spelling.size())) +
         escape_name(last.text, has_clash ? Escape::name : clash);
}

}  // namespace feedline
