#include "net/ip_network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <memory>
#include <span>

#include "base/packing.h"

namespace feedline {
namespace {

/// "This host", the loopback, link-local addresses, and the metadata services of Azure, Alibaba, Oracle,
/// Amazon and Google that lie outside of those.
constexpr std::array kHostLocalRanges{"0.0.0.0/8",       "127.0.0.0/8", "169.254.0.0/16", "168.63.129.16",
                                      "100.100.100.200", "192.0.0.192", "::/96",          "fe80::/10",
                                      "fd00:ec2::/32",   "fd20:ce::/32"};

/// The other ranges that IANA's special-purpose registries list as not globally reachable, and multicast.
/// Clusters do take the reserved and the benchmarking ranges for their Pods.
constexpr std::array kPrivateRanges{"10.0.0.0/8",      "100.64.0.0/10",  "172.16.0.0/12",  "192.0.0.0/24",
                                    "192.0.2.0/24",    "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15",
                                    "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",    "2001::/23",
                                    "2001:db8::/32",   "3fff::/20"};

constexpr std::array kUnicastRanges{"0.0.0.0/0", "2000::/3"};

/// The IPv6 ranges that hold an IPv4 address, each with the byte at which it starts.
constexpr std::array<std::pair<const char*, std::size_t>, 3> kWrappingRanges{
    {{"::ffff:0:0/96", 12}, {"64:ff9b::/96", 12}, {"2002::/16", 2}}};

bool is_in_any(const IpNetwork& network, std::span<const char* const> ranges) {
  return std::ranges::any_of(ranges,
                             [&](const char* range) { return IpNetwork::parse(range)->contains(network); });
}

std::string_view address_bytes(const sockaddr& address) {
  return address.sa_family == AF_INET ? bytes_of(reinterpret_cast<const sockaddr_in&>(address).sin_addr)
                                      : bytes_of(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

std::size_t prefix_length(const sockaddr& mask) {
  std::size_t bits = 0;
  for (const char byte : address_bytes(mask)) {
    bits += std::popcount(static_cast<unsigned char>(byte));
  }
  return bits;
}

}  // namespace

IpNetwork::IpNetwork(std::string_view bytes, std::size_t bits) : bytes_(bytes), bits_(bits) {
  constexpr unsigned kHighestBit = 0x80;
  for (std::size_t bit = bits; bit < bytes_.size() * CHAR_BIT; ++bit) {
    char& byte = bytes_[bit / CHAR_BIT];
    byte = static_cast<char>(static_cast<unsigned char>(byte) & ~(kHighestBit >> (bit % CHAR_BIT)));
  }
}

IpNetwork::IpNetwork(const sockaddr& address, const sockaddr* mask)
    : IpNetwork(address_bytes(address),
                mask != nullptr ? prefix_length(*mask) : address_bytes(address).size() * CHAR_BIT) {}

std::optional<IpNetwork> IpNetwork::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string address(text.substr(0, slash));
  const bool is_ipv6 = address.contains(':');
  std::string bytes(is_ipv6 ? sizeof(in6_addr) : sizeof(in_addr), '\0');
  const std::size_t all_bits = bytes.size() * CHAR_BIT;
  const std::optional<std::size_t> bits =
      slash == std::string_view::npos ? all_bits : parse_number<std::size_t>(text.substr(slash + 1));
  if (!bits || *bits > all_bits ||
      ::inet_pton(is_ipv6 ? AF_INET6 : AF_INET, address.c_str(), bytes.data()) != 1) {
    return std::nullopt;
  }
  return IpNetwork(bytes, *bits);
}

bool IpNetwork::contains(const IpNetwork& other) const {
  return bits_ <= other.bits_ && bytes_ == IpNetwork(other.bytes_, bits_).bytes_;
}

IpNetwork IpNetwork::unwrapped() const {
  constexpr std::size_t kIpv4Bits = sizeof(in_addr) * CHAR_BIT;
  for (const auto& [range, start] : kWrappingRanges) {
    if (parse(range)->contains(*this)) {
      return {bytes_.substr(start, sizeof(in_addr)), std::min(kIpv4Bits, bits_ - (start * CHAR_BIT))};
    }
  }
  return *this;
}

bool IpNetwork::is_host_local() const {
  return is_in_any(unwrapped(), kHostLocalRanges);
}

bool IpNetwork::is_global() const {
  const IpNetwork plain = unwrapped();
  return is_in_any(plain, kUnicastRanges) && !is_in_any(plain, kPrivateRanges) && !is_host_local();
}

std::string IpNetwork::text() const {
  std::array<char, INET6_ADDRSTRLEN> address{};
  ::inet_ntop(bytes_.size() == sizeof(in_addr) ? AF_INET : AF_INET6, bytes_.data(), address.data(),
              address.size());
  return bits_ == bytes_.size() * CHAR_BIT ? address.data() : format_text("{}/{}", address.data(), bits_);
}

Result<std::vector<IpNetwork>> local_networks() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    return fail_errno("cannot list this machine's addresses");
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owned(first, &::freeifaddrs);
  std::vector<IpNetwork> networks;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
      networks.emplace_back(*address, entry->ifa_netmask);
    }
  }
  return networks;
}

Result<std::vector<IpNetwork>> addresses_of(const std::string& host) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), nullptr, &wanted, &first); code != 0) {
    return fail(code == EAI_AGAIN ? ErrorKind::unavailable : ErrorKind::failed, "cannot resolve {}: {}", host,
                ::gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owned(first, &::freeaddrinfo);
  std::vector<IpNetwork> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    addresses.emplace_back(*entry->ai_addr);
  }
  return addresses;
}

}  // namespace feedline
