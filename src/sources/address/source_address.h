// This folder describes a source without opening it: its address, such as s3://bucket/prefix (here), the
// caller whose environment holds its credentials, and which of those variables may be stored or shared. It
// includes no client of any source, so the command line can use it.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace feedline {

/// The limit of S3 and of the other buckets.
inline constexpr std::size_t kMaxKeyBytes = 1024;

/// An access point of S3 takes the place of a bucket, as arn:PARTITION:s3:REGION:ACCOUNT:accesspoint:NAME.
inline constexpr std::string_view kArnPrefix = "arn:";

inline bool is_scheme_of_buckets(std::string_view scheme) {
  return scheme == "s3" || scheme == "gs" || scheme == "az";
}

/// A bucket of S3 Express, or an access point of one.
inline bool is_directory_bucket(std::string_view bucket) {
  return bucket.ends_with("--x-s3") || bucket.ends_with("--xa-s3");
}

/// Whether this first part of an hf:// address says what it names. A model's address needs no such part.
inline bool is_hub_type(std::string_view part) {
  return part == "datasets" || part == "spaces" || part == "kernels" || part == "buckets";
}

/// The scheme of the tree of named sources.
inline constexpr std::string_view kTreeScheme = "feedline";

/// The scheme of sealed volumes.
inline constexpr std::string_view kVolumeScheme = "volume";

struct VolumeName {
  std::string name;
  std::uint32_t number = 0;  ///< Of a version, or 0.

  [[nodiscard]] std::string text() const { return number == 0 ? name : format_text("{}@{}", name, number); }
};

/// A SOURCE of the command line.
struct SourceAddress {
  std::string scheme;

  /// A bucket, a container, a server, a source's name, a volume's name, or a Hub repository as
  /// `[datasets/]OWNER/NAME[@REVISION]`. Empty for file://, and for the whole Hub.
  std::string bucket;
  std::string path;  ///< With no slash at either end. For file:// it is relative to the root folder.

  // Only an http(s) URL has these two. They may hold secrets, so `text` leaves them out.
  std::string login;   ///< USER:PASSWORD
  std::string target;  ///< The path and the query, as they are sent.

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool can_be_written() const {
    return scheme != "hf" && !scheme.starts_with("http") && !is_volume();
  }
  [[nodiscard]] bool is_bucket() const { return is_scheme_of_buckets(scheme); }
  [[nodiscard]] bool is_volume() const { return scheme == kVolumeScheme; }
  [[nodiscard]] bool is_in_tree() const { return scheme == kTreeScheme; }
  [[nodiscard]] bool is_whole_hub() const { return scheme == "hf" && bucket.empty(); }
  bool operator==(const SourceAddress&) const = default;
};

/// Whether `text` is meant as a SOURCE, and not as a PATH.
bool is_source_address(std::string_view text);

/// It takes other tools' schemes and the Hub's pages too. The error for a bucket's web address has the right
/// one. A file:// path is resolved here, so that it holds no symbolic link.
Result<SourceAddress> parse_address(std::string_view text);

/// A source's name is also its bucket name at the S3 endpoint. It is not case-sensitive.
Result<std::string> parse_source_name(std::string_view text);

/// The same for the name of another kind of thing.
Result<std::string> parse_name(std::string_view text, std::string_view kind);

/// NAME or NAME@N, with or without volume:// before it.
Result<VolumeName> parse_volume_name(std::string_view text);

/// The address of a volume repository: a bucket's prefix, or a folder, which may be written as an absolute
/// path.
Result<SourceAddress> parse_repository(std::string_view text);

/// Refuses a file:// source that holds a mount of it, or lies in one.
Result<> check_no_overlap(const SourceAddress& source, const std::string& mount_point);

/// Joins the parts of a key, either of which may be empty.
std::string join_path(std::string_view folder, std::string_view name);

/// Whether `path` is `folder` or lies beneath it. Neither ends in a slash.
bool is_within(std::string_view path, std::string_view folder);

}  // namespace feedline
