#include <drover/codex/multiplexer.hpp>
#include <drover/io/files.hpp>
#include <drover/launch/login.hpp>
#include <drover/messages/json_tree.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <future>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_login_bytes = 1U << 20U;
constexpr Duration refresh_deadline = std::chrono::seconds(60);
constexpr std::array token_names{"id_token", "access_token", "refresh_token"};

/// `{"exp":1}`. Codex refreshes a login with this token once, before it uses it.
constexpr std::string_view expired_token = "e30.eyJleHAiOjF9.x";

/// Empty if it cannot be read, as after `codex logout`.
std::string read_login(const fs::path& login) {
  auto text = attempt([&] { return read_file(login, max_login_bytes); });
  return text.ok() ? std::string(trim(text.value())) : std::string();
}

std::string token_in(const std::string& login, std::string_view name) {
  return JsonView(login)["tokens"][name].text();
}

json::object parsed(const std::string& login) { return parse_json(login, "the login").as_object(); }

/// Runs Codex until it has tried to refresh, and tells whether it was refused for good.
bool run_refresher(const io::Command& command) {
  constexpr codex::Lease lease{1};
  codex::Multiplexer wire(max_login_bytes);
  wire.attach(lease);
  wire.call(lease, "status", {"getAuthStatus", {R"({"includeToken":true})"}});
  bool refused = false;
  std::promise<void> exited;
  io::Loop loop;
  std::unique_ptr<io::Process> process;
  const auto on_output = [&](const std::string& bytes) {
    wire.receive(bytes);
    auto effects = wire.take_effects();
    if (effects.initialized) wire.open();
    process->write(effects.output + wire.take_effects().output);
    for (const auto& message : effects.deliveries[lease]) {
      if (!message.is_reply()) continue;
      refused = message.kind == codex::Message::Kind::result &&
                !JsonView(message.body.text)["authToken"].exists();
      process->close_input();
    }
    process->read();
  };
  loop.call([&] {
    process = io::local_launcher(loop)(
        command, {on_output, [] {}, [&](const io::Exit&) { exited.set_value(); }});
    on_output({});
  });
  const auto ended = exited.get_future();
  if (ended.wait_for(refresh_deadline) == std::future_status::timeout) process->signal(SIGKILL);
  ended.wait();
  loop.join();
  return refused;
}

/// In place: a sandbox hides the file with a mount, which a rename would remove under the commands
/// that are running. One write covers all the old text, so the file is never empty or cut short.
void write_login(const fs::path& login, const std::string& text) {
  const io::File file(login, O_WRONLY);
  auto padded = text;
  padded.resize(std::max<std::size_t>(text.size(), fs::file_size(login)), ' ');
  if (fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, std::ssize(padded)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT))
    io::throw_errno(login);
  file.write(padded);
  if (fsync(file.get()) != 0 || ftruncate(file.get(), std::ssize(text)) != 0)
    io::throw_errno(login);
}

/// Names the refresh token that a copy of the login is to spend.
std::string origin_of(const std::string& login) { return digest(token_in(login, "refresh_token")); }

/// Moves the tokens that Codex has got in `home` to the login, unless that has got others since
/// it was copied. All else stays as it is: the user's own Codex may know more than this one.
void collect(const fs::path& login, const fs::path& home) {
  const auto renewed = read_login(home / "auth.json");
  const auto current = read_login(login);
  const auto access_token = token_in(renewed, "access_token");
  if (!access_token.empty() && access_token != expired_token &&
      read_login(home / "origin") == origin_of(current)) {
    auto merged = parsed(current);
    for (const char* name : token_names)
      merged["tokens"].as_object()[name] = token_in(renewed, name);
    merged["last_refresh"] = JsonView(renewed)["last_refresh"].text();
    write_login(login, serialize_json(merged).text + '\n');
  }
  fs::remove_all(home);
}

}  // namespace

Renewal renew_login(const fs::path& login, const std::string& refresh_token, const fs::path& home,
                    const Refresher& refresher) {
  const auto before = read_login(login);
  const auto held = token_in(before, "refresh_token");
  if (!fs::exists(login)) return Renewal::refused;
  if (!held.empty() && held != refresh_token) return Renewal::done;
  const auto lock = io::lock_file(login);
  const auto has_changed = [&] { return read_login(login) != before; };
  if (has_changed()) return Renewal::done;
  // Only under the lock is it sure that no other Drover was writing the file as it was read.
  if (held.empty()) return Renewal::refused;
  // A Drover that was killed may have left the only tokens that work.
  collect(login, home);
  if (has_changed()) return Renewal::done;

  const auto command = refresher(home);
  auto copy = parsed(before);
  copy["tokens"].as_object()["access_token"] = expired_token;
  copy["last_refresh"] = "1970-01-01T00:00:00Z";
  io::replace_file(home / "origin", origin_of(before));
  io::replace_file(home / "auth.json", serialize_json(copy).text);
  const bool refused = run_refresher(command);
  collect(login, home);
  if (has_changed()) return Renewal::done;
  return refused ? Renewal::refused : Renewal::unavailable;
}

LoginSecrets::Choices LoginSecrets::added_to(const Choices& choices) {
  const auto& login = choices->provider.endpoint.login;
  if (login.empty()) return choices;
  const auto identity = io::file_identity(login);
  if (identity == identity_ && choices == given_) return guarded_;
  const auto text = read_login(login);
  for (const char* name : token_names) tokens_.insert(token_in(text, name));
  tokens_.insert(JsonView(text)["OPENAI_API_KEY"].text());
  auto guarded = *choices;
  for (const auto& token : tokens_) guarded.secrets.add(token);
  identity_ = identity;
  given_ = choices;
  return guarded_ = std::make_shared<const codex::Choices>(std::move(guarded));
}

}  // namespace drover::launch
