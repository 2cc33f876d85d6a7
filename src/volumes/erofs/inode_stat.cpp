#include "volumes/erofs/inode_stat.h"

#include <linux/limits.h>

#include "base/packing.h"

namespace feedline::volume {
namespace {

using erofs::kAttributePrefixes;
using erofs::kWordBytes;

constexpr std::uint64_t kMaxAttributesBytes = UINT16_MAX * kWordBytes;

/// The number of the name's prefix, or 0 if it has no known prefix. A prefix that doesn't end in a dot is a
/// full name.
std::uint8_t prefix_of(std::string_view name) {
  for (std::size_t number = 0; number < kAttributePrefixes.size(); ++number) {
    const std::string_view prefix = kAttributePrefixes[number];
    if (!prefix.empty() && name.starts_with(prefix) && prefix.ends_with('.') == (name != prefix)) {
      return static_cast<std::uint8_t>(number);
    }
  }
  return 0;
}

}  // namespace

bool is_attribute_name(std::string_view name) {
  return prefix_of(name) != 0 && name.size() <= XATTR_NAME_MAX && !name.contains('\0');
}

Result<std::string> encode_attributes(const ExtendedAttributes& attributes) {
  std::string bytes(attributes.empty() ? 0 : erofs::kAttributesHeaderBytes, '\0');
  for (const auto& [name, value] : attributes) {
    const std::uint8_t prefix = prefix_of(name);
    const std::string rest = name.substr(kAttributePrefixes[prefix].size());
    bytes += pack(erofs::AttributeHeader{.name_bytes = static_cast<std::uint8_t>(rest.size()),
                                         .prefix = prefix,
                                         .value_bytes = static_cast<std::uint16_t>(value.size())});
    bytes.append(rest).append(value);
    bytes.resize(divide_up(bytes.size(), kWordBytes) * kWordBytes);
    if (value.size() > UINT16_MAX || bytes.size() > kMaxAttributesBytes) {
      return fail(ErrorKind::too_large, "its extended attributes are past the limit of {} each, or {} in all",
                  format_size(UINT16_MAX), format_size(kMaxAttributesBytes));
    }
  }
  return bytes;
}

std::optional<ExtendedAttributes> decode_attributes(std::string_view bytes) {
  if (bytes.empty()) {
    return ExtendedAttributes();
  }
  if (bytes.size() <= erofs::kAttributesHeaderBytes ||
      bytes.find_first_not_of('\0') < erofs::kAttributesHeaderBytes) {
    return std::nullopt;
  }
  bytes.remove_prefix(erofs::kAttributesHeaderBytes);
  ExtendedAttributes attributes;
  while (const auto header = unpack<erofs::AttributeHeader>(bytes)) {
    const std::uint64_t padded = divide_up(header->name_bytes + header->value_bytes, kWordBytes) * kWordBytes;
    if (header->prefix == 0 || header->prefix >= kAttributePrefixes.size() || padded > bytes.size()) {
      return std::nullopt;
    }
    const std::string name =
        std::string(kAttributePrefixes[header->prefix]).append(bytes.substr(0, header->name_bytes));
    if (!is_attribute_name(name) || prefix_of(name) != header->prefix) {
      return std::nullopt;
    }
    attributes[name] = bytes.substr(header->name_bytes, header->value_bytes);
    bytes.remove_prefix(padded);
  }
  return attributes;
}

bool is_entry_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && !name.contains('/') && !name.contains('\0');
}

}  // namespace feedline::volume
