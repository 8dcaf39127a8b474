#include <drover/launch/environment.hpp>
#include <drover/launch/install.hpp>
#include <drover/messages/json_tree.hpp>

#include <support/world.hpp>

namespace drover::test {
namespace {

/// A model request without its ids and the paths into its home.
std::string comparable(const std::string& body) {
  auto request = parse_json(body, "the request").as_object();
  for (const char* key : {"client_metadata", "prompt_cache_key"}) request.erase(key);
  for (auto& item : request["input"].as_array()) item.as_object().erase("id");
  auto text = serialize_json(request).text;
  for (const std::string place : {"/skills/.system", "/codex-arg0"}) {
    for (auto at = text.find(place); at != std::string::npos; at = text.find(place)) {
      const auto start = text.find_last_of("` >", at) + 1;
      text.replace(start, text.find_first_of("` <", at) - start, "PATH");
    }
  }
  return text;
}

}  // namespace
namespace {

fs::path data_dir() { return launch::with_folders({}, io::current_environment()).data_dir; }

}  // namespace

fs::path built(const std::string& program) { return fs::path(DROVER_BINARY_DIR) / program; }

std::string script(const std::string& steps) { return "script: [" + j(steps) + "]"; }

std::string token(const std::string& claims) {
  auto payload = base64(j(claims));
  std::erase(payload, '=');
  return "e30." + payload + ".x";
}

std::string running(const std::string& command) {
  return "script: [" + JsonWriter().add("run", command).done().text + "]";
}

Background::Background(const io::Command& command) {
  const auto update = [this](const auto& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  };
  process_ = io::local_launcher(loop_)(
      command, {[this, update](const std::string& bytes) {
                  update([&] {
                    output_ += bytes;
                    process_->read();
                  });
                },
                [this, update] { update([&] { closed_ = true; }); },
                [this, update](const io::Exit& exit) { update([&] { exit_ = exit; }); }});
  process_->read();
}

std::string Background::wait_for(const std::string& text) {
  std::unique_lock lock(mutex_);
  const auto end = [&] {
    return !output_.contains(text) ? std::string::npos
                                   : output_.find('\n', output_.find(text) + text.size());
  };
  changed_.wait_for(lock, patience, [&] { return closed_ || end() != std::string::npos; });
  CAPTURE(text, output_);
  REQUIRE(end() != std::string::npos);
  return lines_of(output_.substr(0, end())).back();
}

io::Finished Background::wait() {
  std::unique_lock lock(mutex_);
  REQUIRE(changed_.wait_for(lock, patience, [&] { return closed_ && exit_; }));
  return {*exit_, output_};
}

World::World(const fs::path& parent) : scratch(parent) {
  fs::create_directories(workspace);
  fs::create_directories(scratch / "home");
  environment = {{"PATH", launch::variable(io::current_environment(), "PATH")},
                 {"HOME", scratch / "home"},
                 {"XDG_DATA_HOME", data_dir().parent_path()},
                 {"OPENAI_API_KEY", made_up_key}};
  use_codex(version);
  serve({});
}

void World::use_codex(const std::string& pinned) {
  version = pinned;
  REQUIRE(fs::exists(launch::installed_codex({data_dir(), version})));
}

void World::use_scripted_codex() { codex = built("drover-scripted-codex"); }

void World::serve(scripted::ModelServerOptions options) {
  options.on_request = [this](const scripted::ModelRequest& request) {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  };
  model_.reset();
  url = model_.emplace(std::move(options)).url();
}

io::Command World::command(const Strings& arguments) const {
  Strings all{built("drover"), arguments.at(0), "--set", "codex.version=" + version};
  if (gives_url) all.insert(all.end(), {"--base-url", url});
  if (!codex.empty()) all.insert(all.end(), {"--codex", codex});
  all.insert(all.end(), arguments.begin() + 1, arguments.end());
  return {all, environment, workspace};
}

io::Finished World::drover(const Strings& arguments, const std::string& input) const {
  auto finished = io::run_command(command(arguments), patience, input);
  UNSCOPED_INFO("drover " << finished.exit.describe());
  return finished;
}

Events World::turn(const std::string& prompt, Strings options) const {
  options.insert(options.begin(), {"run", "--json", "-"});
  const auto finished = drover(options, prompt);
  auto events = parse_events(finished.output);
  INFO(finished.exit.describe());
  const auto outcome = only<TurnFinished>(events);
  REQUIRE(finished.exit.code == (outcome.status == TurnStatus::completed ? 0 : 1));
  return events;
}

std::string World::answer(const std::string& prompt, const Strings& options) const {
  const auto outcome = only<TurnFinished>(turn(prompt, options));
  REQUIRE(to_json(outcome.error).text == "null");
  return outcome.text;
}

Events World::stored(const std::string& session) const {
  auto events = parse_events(drover({"sessions", "events", session}).output);
  require_gapless(events);
  return events;
}

std::string World::sh(const std::string& line) const {
  const auto finished = io::run_command({{"sh", "-ec", line}, environment, workspace}, patience);
  CAPTURE(line, finished.output, finished.exit.errors);
  REQUIRE(finished.exit.code == 0);
  return finished.output;
}

fs::path World::write_image() const {
  sh("echo "
     "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+"
     "M9QDwADhgGAWjR9awAAAABJRU5ErkJggg== | base64 -d > dot.png");
  return workspace / "dot.png";
}

Strings World::login_options() const {
  const auto identity = token(
      "{'https://api.openai.com/auth':{'chatgpt_plan_type':'plus','chatgpt_account_id':'a'}}");
  const auto login = scratch.write(
      "home/.codex/auth.json",
      j("{'auth_mode':'chatgpt','last_refresh':'2090-01-01T00:00:00Z','tokens':{'id_token':'" +
        identity + "','access_token':'" + token("{'exp':4000000000}") +
        "','refresh_token':'first','account_id':'a'}}"));
  return {"--set", "endpoints.default.login=" + login.string(), "--set",
          "session.config.features.enable_request_compression=false",
          // Codex 0.177 asks chatgpt.com about any login. The model refuses to be its proxy.
          "--set", "session.env.HTTPS_PROXY=" + url.substr(0, url.rfind('/'))};
}

Settings World::settings() const {
  return {.state_dir = state,
          .codex = {codex, version},
          .session = {.cwd = workspace},
          .offline_url = url};
}

std::vector<scripted::ModelRequest> World::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

std::string World::last_request() const {
  const auto all = requests();
  REQUIRE_FALSE(all.empty());
  return all.back().body;
}

void World::await_requests(std::size_t count) const {
  REQUIRE(eventually([&] { return requests().size() >= count; }));
}

Strings conversation_in(const std::string& request) {
  Strings items;
  for (const auto& given : JsonView(request)["input"].items()) {
    const auto text =
        given["content"].items().empty() ? "" : given["content"].items().back()["text"].text();
    const bool is_context = !given["role"].exists() ? given["type"].text() == "additional_tools"
                            : given["role"].text() == "developer"
                                ? !text.starts_with("<turn_aborted>")
                                : text.starts_with("<environment_context>");
    if (is_context) continue;
    auto item = parse_json(given.raw(), "an item").as_object();
    item.erase("id");
    items.push_back(serialize_json(item).text);
  }
  return items;
}

std::string first_difference(const std::string& request, const std::string& other) {
  const auto one = comparable(request);
  const auto two = comparable(other);
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(one, two).in1 - one.begin());
  return one == two ? "" : one.substr(same, 300) + "\nagainst\n" + two.substr(same, 300);
}

Events parse_events(const std::string& output) {
  Events events;
  for (auto& line : lines_of(output)) events.push_back(parse_event(std::move(line)));
  return events;
}

std::vector<fs::path> files_holding(const fs::path& folder, std::string_view text) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_symlink() || !entry.is_regular_file()) continue;
    if (contents(entry).contains(text)) files.push_back(entry);
  }
  return files;
}

}  // namespace drover::test
