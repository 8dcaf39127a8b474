#pragma once

// Any plain struct as bytes, member by member, so that a new setting crosses with no word here.

#include <drover/messages/event.hpp>

#include <boost/pfr/core.hpp>

#include <bit>
#include <filesystem>
#include <functional>
#include <map>

namespace drover::cluster {
namespace wire {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Parts>
inline constexpr bool is_a<Template<Parts...>, Template> = true;

[[noreturn]] inline void refuse() {
  throw Failure(ErrorCode::protocol_error,
                "a message from NATS cannot be read: do all machines run the same Drover?");
}

/// Seven bits to the byte, the lowest first.
inline void put_number(std::string& out, std::uint64_t number) {
  for (; number > 127; number >>= 7U) out.push_back(static_cast<char>(number | 128U));
  out.push_back(static_cast<char>(number));
}

inline std::uint64_t take_number(std::string_view& in) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const std::uint64_t byte = static_cast<unsigned char>(in.front());
    in.remove_prefix(1);
    number |= (byte & 127U) << shift;
    if (byte < 128) return number;
  }
  refuse();
}

/// Of things that take a byte at least.
inline std::size_t take_count(std::string_view& in) {
  const auto count = take_number(in);
  if (count > in.size()) refuse();
  return count;
}

template <class T>
void put(std::string& out, const T& x) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    put_number(out, static_cast<std::uint64_t>(x));
  } else if constexpr (std::same_as<T, double>) {
    put_number(out, std::bit_cast<std::uint64_t>(x));
  } else if constexpr (std::same_as<T, std::string>) {
    put_number(out, x.size());
    out += x;
  } else if constexpr (std::same_as<T, std::filesystem::path>) {
    put(out, x.native());
  } else if constexpr (std::same_as<T, Event>) {
    put(out, x.json);
  } else if constexpr (is_a<T, std::chrono::duration>) {
    put(out, x.count());
  } else if constexpr (is_a<T, std::chrono::time_point>) {
    put(out, x.time_since_epoch());
  } else if constexpr (is_a<T, std::function>) {
    if (x) throw Failure(ErrorCode::unsupported, "a function cannot run on another machine");
  } else if constexpr (is_a<T, std::optional>) {
    put(out, x.has_value());
    if (x) put(out, *x);
  } else if constexpr (is_a<T, std::variant>) {
    put(out, x.index());
    std::visit([&](const auto& held) { put(out, held); }, x);
  } else if constexpr (is_a<T, std::vector> || is_a<T, std::map>) {
    put(out, x.size());
    for (const auto& item : x) put(out, item);
  } else if constexpr (is_a<T, std::pair>) {
    put(out, x.first);
    put(out, x.second);
  } else {
    put(out, boost::pfr::tuple_size_v<T>);
    if constexpr (!std::is_empty_v<T>)
      boost::pfr::for_each_field(x, [&](const auto& field) { put(out, field); });
  }
}

template <class T>
void take(std::string_view& in, T& x);

template <class... Types>
void take_one_of(std::string_view& in, std::variant<Types...>& x) {
  auto left = take_number(in);
  if (!((left-- == 0 && (take(in, x.template emplace<Types>()), true)) || ...)) refuse();
}

template <class T>
T taken(std::string_view& in) {
  T x{};
  take(in, x);
  return x;
}

template <class T>
void take(std::string_view& in, T& x) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    x = static_cast<T>(take_number(in));
    if constexpr (Named<T>) {
      if (static_cast<std::size_t>(x) >= names_of(x).size()) refuse();
    }
  } else if constexpr (std::same_as<T, double>) {
    x = std::bit_cast<double>(take_number(in));
  } else if constexpr (std::same_as<T, std::string>) {
    const auto size = take_count(in);
    x = in.substr(0, size);
    in.remove_prefix(size);
  } else if constexpr (std::same_as<T, std::filesystem::path>) {
    x = taken<std::string>(in);
  } else if constexpr (std::same_as<T, Event>) {
    x = parse_event(taken<std::string>(in));
  } else if constexpr (is_a<T, std::chrono::duration>) {
    x = T(taken<typename T::rep>(in));
  } else if constexpr (is_a<T, std::chrono::time_point>) {
    x = T(taken<typename T::duration>(in));
  } else if constexpr (is_a<T, std::function>) {
    x = nullptr;
  } else if constexpr (is_a<T, std::optional>) {
    x = taken<bool>(in) ? T(taken<typename T::value_type>(in)) : T();
  } else if constexpr (is_a<T, std::variant>) {
    take_one_of(in, x);
  } else if constexpr (is_a<T, std::vector>) {
    x.clear();
    for (auto left = take_count(in); left > 0; --left) take(in, x.emplace_back());
  } else if constexpr (is_a<T, std::map>) {
    x.clear();
    for (auto left = take_count(in); left > 0; --left) take(in, x[taken<typename T::key_type>(in)]);
  } else {
    if (take_number(in) != boost::pfr::tuple_size_v<T>) refuse();
    if constexpr (!std::is_empty_v<T>)
      boost::pfr::for_each_field(x, [&](auto& field) { take(in, field); });
  }
}

}  // namespace wire

/// Throws `unsupported` if `x` holds a function.
template <class T>
std::string encode(const T& x) {
  std::string bytes;
  wire::put(bytes, x);
  return bytes;
}

/// Throws `protocol_error`.
template <class T>
T decode(std::string_view bytes) {
  auto x = wire::taken<T>(bytes);
  if (!bytes.empty()) wire::refuse();
  return x;
}

}  // namespace drover::cluster
