#include <drover/messages/event.hpp>

#include <fmt/core.h>

#include <ctime>

namespace drover {
namespace {

/// The one list of each type's JSON fields, for writing and for reading.
template <class T, class Visit>
void fields(T& x, const Visit& visit) {
  using U = std::remove_const_t<T>;
  if constexpr (requires { x.id; }) visit("id", x.id);
  if constexpr (std::same_as<U, Usage>) {
    visit("input_tokens", x.input_tokens);
    visit("cached_input_tokens", x.cached_input_tokens);
    visit("output_tokens", x.output_tokens);
    visit("reasoning_tokens", x.reasoning_tokens);
  } else if constexpr (std::same_as<U, TurnFinished>) {
    visit("status", x.status);
    visit("text", x.text);
    visit("output", x.output);
    visit("usage", x.usage);
    visit("error", x.error);
    visit("cost", x.cost);
  } else if constexpr (requires { x.text; }) {
    visit("text", x.text);
  } else if constexpr (std::same_as<U, ToolCall>) {
    visit("name", x.name);
    visit("input", x.input);
    visit("host", x.host);
  } else if constexpr (std::same_as<U, ToolResult>) {
    visit("ok", x.ok);
    visit("output", x.output);
  } else if constexpr (std::same_as<U, ToolReceipt>) {
    visit("status", x.status);
    visit("truncated", x.truncated);
  } else if constexpr (std::same_as<U, InputReceipt>) {
    visit("status", x.status);
  } else if constexpr (std::same_as<U, ApprovalRequested>) {
    visit("kind", x.kind);
    visit("call", x.call);
    visit("input", x.input);
    visit("name", x.name);
    visit("reason", x.reason);
    visit("escalation", x.escalation);
    visit("asks", x.asks);
  } else if constexpr (std::same_as<U, ApprovalResolved>) {
    visit("decision", x.decision);
    visit("by", x.by);
  } else if constexpr (std::same_as<U, FileChanged>) {
    visit("path", x.path);
    visit("change", x.change);
  } else if constexpr (std::same_as<U, StepFinished>) {
    visit("usage", x.usage);
  } else if constexpr (std::same_as<U, Notice>) {
    visit("kind", x.kind);
    visit("message", x.message);
    visit("calls", x.calls);
    visit("abandoned", x.abandoned);
    visit("resets", x.resets);
  } else if constexpr (std::same_as<U, Native>) {
    visit("method", x.method);
    visit("params", x.params);
  } else {
    static_assert(std::is_empty_v<U>, "list this type's fields");
  }
}

using drover::to_json;
RawJson to_json(const std::optional<RawJson>& value) { return value.value_or(RawJson{}); }

/// Codex's messages are read only as far as needed, so a part that is passed on may be malformed.
RawJson well_formed(const RawJson& json) {
  return is_json(json.text) ? json : json_string(json.text);
}

template <class T>
void write_fields(JsonWriter& out, const T& x) {
  fields(x, [&](std::string_view key, const auto& value) {
    if constexpr (requires { json_number(*value); }) {
      if (value) out.add(key, json_number(*value));
    } else if constexpr (requires { format_time(*value); }) {
      if (value) out.add(key, format_time(*value));
    } else if constexpr (requires { value.has_value(); }) {
      out.add(key, to_json(value));
    } else if constexpr (requires { value.text; }) {
      out.add(key, well_formed(value));
    } else if constexpr (requires { value.front().size(); }) {
      if (!value.empty()) out.add(key, json_strings(value));
    } else {
      out.add(key, value);
    }
  });
}

Event::Time parse_time(const std::string& text) {
  std::tm utc{};
  const char* fraction = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S.", &utc);
  if (fraction == nullptr) return {};
  return Event::Time(std::chrono::seconds(timegm(&utc))) +
         std::chrono::milliseconds(std::stoi(fraction));
}

template <class T>
void read(const JsonView& in, T& x) {
  if constexpr (std::same_as<T, std::string>) {
    x = in.text();
  } else if constexpr (std::same_as<T, RawJson>) {
    x = in.copy();
  } else if constexpr (std::same_as<T, bool>) {
    x = in.is_true();
  } else if constexpr (std::integral<T>) {
    x = static_cast<T>(in.integer().value_or(0));
  } else if constexpr (std::same_as<T, double>) {
    x = in.number().value_or(0);
  } else if constexpr (std::same_as<T, Event::Time>) {
    x = parse_time(in.text());
  } else if constexpr (Named<T>) {
    x = from_name<T>(in.text()).value_or(T{});
  } else if constexpr (requires { x.has_value(); }) {
    if (in.exists()) read(in, x.emplace());
  } else if constexpr (std::same_as<T, std::vector<std::string>>) {
    for (const auto& item : in.items()) x.push_back(item.text());
  } else if constexpr (std::same_as<T, Error>) {
    read(in["code"], x.code);
    read(in["message"], x.message);
    read(in["http_status"], x.http_status);
  } else {
    fields(x, [&](std::string_view key, auto& value) { read(in[key], value); });
  }
}

template <class... Types>
void read_body(const JsonView& in, std::variant<Types...>& body) {
  const auto type = in["type"].text();
  if (!((type == Types::type && (read(in, body.template emplace<Types>()), true)) || ...)) {
    throw Failure(ErrorCode::storage_error, fmt::format("`{}` is not a type of event", type));
  }
}

}  // namespace

std::string format_time(Event::Time time) {
  const auto milliseconds = time.time_since_epoch().count();
  const std::time_t seconds = milliseconds / 1000;
  // Most events share their second with the one before.
  thread_local std::pair<std::time_t, std::string> last{-1, {}};
  if (std::exchange(last.first, seconds) != seconds) {
    std::tm utc{};
    gmtime_r(&seconds, &utc);
    last.second = fmt::format("{}-{:02}-{:02}T{:02}:{:02}:{:02}", utc.tm_year + 1900,
                              utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec);
  }
  return fmt::format("{}.{:03}Z", last.second, milliseconds % 1000);
}

void stamp(Event& event, const SessionId& session, std::uint64_t seq) {
  event.seq = seq;
  event.session = session;
  event.time = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  event.json = to_json(event).text;
}

void add_usage(std::optional<Usage>& total, const std::optional<Usage>& part) {
  if (!part) return;
  if (!total) total.emplace();
  total->input_tokens += part->input_tokens;
  total->cached_input_tokens += part->cached_input_tokens;
  total->output_tokens += part->output_tokens;
  total->reasoning_tokens += part->reasoning_tokens;
}

std::string_view Event::type() const {
  return std::visit([](const auto& x) { return std::decay_t<decltype(x)>::type; }, body);
}

RawJson to_json(const std::optional<Usage>& usage) {
  if (!usage) return {};
  JsonWriter out;
  write_fields(out, *usage);
  return out.done();
}

RawJson to_json(const std::optional<Error>& error) {
  if (!error) return {};
  JsonWriter out;
  out.add("code", error->code).add("message", error->message).add("retryable", error->retryable());
  if (error->http_status) out.add("http_status", *error->http_status);
  return out.done();
}

RawJson to_json(const Event& event) {
  JsonWriter out;
  out.add("seq", event.seq).add("session", event.session.value);
  out.add("time", format_time(event.time)).add("type", event.type());
  if (!event.turn.empty()) out.add("turn", event.turn.value);
  if (!event.agent.empty()) out.add("agent", event.agent);
  std::visit([&](const auto& body) { write_fields(out, body); }, event.body);
  return out.done();
}

Event parse_event(std::string json) {
  Event event;
  const JsonView in(json);
  read_body(in, event.body);
  read(in["seq"], event.seq);
  read(in["session"], event.session.value);
  read(in["turn"], event.turn.value);
  read(in["agent"], event.agent);
  read(in["time"], event.time);
  event.json = std::move(json);
  return event;
}

}  // namespace drover
