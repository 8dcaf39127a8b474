#pragma once

#include <drover/io/files.hpp>
#include <drover/messages/event.hpp>
#include <drover/messages/text.hpp>

#include <fmt/format.h>
#include <catch2/catch.hpp>

#include <random>

namespace Catch {

template <drover::Named E>
struct StringMaker<E> {
  static std::string convert(E value) { return std::string(drover::name_of(value)); }
};

}  // namespace Catch

namespace drover::test {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Catch::Contains;
using Events = std::vector<Event>;
using Strings = std::vector<std::string>;

inline constexpr bool is_sanitized = DROVER_SANITIZED;

/// The error that `work` throws.
template <class Work>
Error error_of(const Work& work) {
  const auto result = attempt([&] { return static_cast<void>(work()), Done{}; });
  REQUIRE_FALSE(result.ok());
  return result.error();
}

/// The bodies of one type.
template <class T>
std::vector<T> all(const Events& events) {
  std::vector<T> bodies;
  for (const auto& event : events) {
    if (const auto* body = event.as<T>()) bodies.push_back(*body);
  }
  return bodies;
}

template <class T>
T only(const Events& events) {
  const auto bodies = all<T>(events);
  REQUIRE(bodies.size() == 1);
  return bodies.front();
}

template <class T>
std::string joined(const Events& events) {
  std::string text;
  for (const auto& piece : all<T>(events)) text += piece.text;
  return text;
}

/// The types in order, separated by spaces, without `native` and with each run as one.
std::string outline(const Events& events);

/// The notices of one kind.
std::vector<Notice> notices(const Events& events, std::string_view kind);

/// The code of a failed turn.
ErrorCode code_of(const TurnFinished& outcome);

/// Requires that `seq` counts up by one from `first`.
void require_gapless(const Events& events, std::uint64_t first = 1);

/// `text` with each ' as ", so that JSON reads easily in a test.
std::string j(std::string text);

Strings lines_of(const std::string& text);
std::string contents(const fs::path& file);

/// A folder for one test.
class Scratch {
 public:
  explicit Scratch(const fs::path& parent = fs::temp_directory_path());

  const fs::path& path() const { return folder_.path(); }
  fs::path operator/(const fs::path& name) const { return path() / name; }

  /// Creates a file, and the folders above it.
  fs::path write(const fs::path& name, std::string_view text, unsigned mode = 0644) const;

 private:
  io::TempDir folder_;
};

/// Seeded choices for property tests.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  std::size_t below(std::size_t bound) { return engine_() % bound; }

  /// Up to `most` of `parts`, joined.
  std::string text(const Strings& parts, std::size_t most);

  /// `text` cut at random places.
  Strings pieces(std::string_view text, std::size_t longest);

 private:
  std::mt19937 engine_;
};

}  // namespace drover::test
