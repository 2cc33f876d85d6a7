// Fixed-size values as bytes, for Feedline's own files. All are little-endian.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace feedline {

static_assert(std::endian::native == std::endian::little);

/// A type with no padding, so that equal values have equal bytes.
template <class T>
concept Packable = std::has_unique_object_representations_v<T>;

template <Packable T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

template <Packable T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <Packable T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <class... Values>
std::string pack(const Values&... values) {
  std::string bytes;
  (bytes.append(bytes_of(values)), ...);
  return bytes;
}

/// Takes a value off the front of `bytes`, if there are enough.
template <Packable T>
std::optional<T> unpack(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) {
    return std::nullopt;
  }
  T value{};
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

template <Packable T>
std::optional<std::vector<T>> unpack(std::string_view& bytes, std::size_t count) {
  if (bytes.size() / sizeof(T) < count) {
    return std::nullopt;
  }
  std::vector<T> values(count);
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(values.data()), count * sizeof(T)));
  return values;
}

/// Decodes all of `bytes` as one value. Nothing if `bytes` is absent or has another size.
template <Packable T>
std::optional<T> unpack_whole(const std::optional<std::string>& bytes) {
  if (!bytes || bytes->size() != sizeof(T)) {
    return std::nullopt;
  }
  std::string_view view = *bytes;
  return unpack<T>(view);
}

}  // namespace feedline
