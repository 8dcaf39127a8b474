#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>
#include <drover/messages/json_tree.hpp>

#include <simdjson.h>

#include <charconv>

namespace drover {
namespace {

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
}

/// simdjson needs padding behind its input and keeps buffers as large as the largest input, so
/// each thread parses a copy and starts afresh after a large one.
class Parse {
 public:
  explicit Parse(std::string_view json) : source_(json) {
    auto& [parser, padded] = scratch();
    padded.reserve(json.size() + simdjson::SIMDJSON_PADDING);
    padded.assign(json);
    failed_ = parser.iterate(padded.data(), padded.size(), padded.capacity()).get(document_) !=
              simdjson::SUCCESS;
  }
  Parse(const Parse&) = delete;
  Parse& operator=(const Parse&) = delete;
  ~Parse() {
    if (source_.size() <= kept_bytes) return;
    scratch().parser = simdjson::ondemand::parser();
    std::string().swap(scratch().padded);
  }

  template <class T>
  bool get(T& value) {
    return !failed_ && document_.get(value) == simdjson::SUCCESS;
  }

  /// The place in the source of a part of the copy.
  std::string_view in_source(const char* start, std::size_t size) const {
    return source_.substr(static_cast<std::size_t>(start - scratch().padded.data()), size);
  }

  /// Skips a value and gives its text, or nothing when it is malformed.
  std::optional<std::string_view> slice(simdjson::ondemand::value& value) const {
    std::string_view raw;
    if (simdjson::to_json_string(value).get(raw) != simdjson::SUCCESS) return std::nullopt;
    raw = raw.substr(0, raw.find_last_not_of(" \t\r\n") + 1);
    return in_source(raw.data(), raw.size());
  }

 private:
  struct Scratch {
    simdjson::ondemand::parser parser;
    std::string padded;
  };

  static Scratch& scratch() {
    thread_local Scratch instance;
    return instance;
  }

  static constexpr std::size_t kept_bytes = 1U << 20U;

  std::string_view source_;
  simdjson::ondemand::document document_;
  bool failed_ = false;
};

std::vector<JsonView::Member> read_members(std::string_view json) {
  Parse parse(json);
  simdjson::ondemand::object object;
  if (!parse.get(object)) return {};
  std::vector<JsonView::Member> members;
  members.reserve(8);
  for (auto entry : object) {
    simdjson::ondemand::field field;
    if (std::move(entry).get(field) != simdjson::SUCCESS) return {};
    auto key = parse.in_source(field.key().raw(), std::string_view::npos);
    const auto value = parse.slice(field.value());
    if (!value) return {};
    key = key.substr(0, key.rfind('"', static_cast<std::size_t>(value->data() - key.data()) - 1));
    members.emplace_back(key, *value);
  }
  return members;
}

}  // namespace

const std::vector<JsonView::Member>& JsonView::members() const {
  if (!members_) members_ = is_object() ? read_members(raw_) : std::vector<Member>{};
  return *members_;
}

JsonView JsonView::operator[](std::string_view key) const {
  for (const auto& [name, value] : members()) {
    if (name == key) return JsonView(value);
  }
  return {};
}

std::vector<JsonView> JsonView::items() const {
  if (!raw_.starts_with('[')) return {};
  Parse parse(raw_);
  simdjson::ondemand::array array;
  if (!parse.get(array)) return {};
  std::vector<JsonView> items;
  for (auto entry : array) {
    simdjson::ondemand::value value;
    if (entry.get(value) != simdjson::SUCCESS) return {};
    const auto item = parse.slice(value);
    if (!item) return {};
    items.emplace_back(*item);
  }
  return items;
}

std::string JsonView::text() const {
  if (!is_string()) return {};
  if (raw_.contains('\\')) {
    Parse parse(raw_);
    if (std::string_view text; parse.get(text)) return std::string(text);
  }
  // A string with a lone surrogate has no UTF-8 form, and stays as it was written.
  return std::string(raw_.substr(1, raw_.size() - 2));
}

std::optional<std::int64_t> JsonView::integer() const { return number_in<std::int64_t>(raw_); }

std::optional<double> JsonView::number() const { return number_in<double>(raw_); }

bool is_utf8(std::string_view text) { return simdjson::validate_utf8(text); }

RawJson compact_json(std::string_view text, std::string_view what) {
  parse_json(text, what);
  std::string compact(text.size() + simdjson::SIMDJSON_PADDING, '\0');
  std::size_t size = 0;
  if (simdjson::minify(text.data(), text.size(), compact.data(), size) != simdjson::SUCCESS) {
    throw Failure(ErrorCode::invalid_input, std::string(what) + " is not valid JSON");
  }
  compact.resize(size);
  return {std::move(compact)};
}

}  // namespace drover
