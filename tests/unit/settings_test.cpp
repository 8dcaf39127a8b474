#include <drover/engine.hpp>
#include <drover/launch/choices.hpp>
#include <drover/launch/environment.hpp>
#include <drover/messages/settings_json.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

namespace {

Settings from_toml(const std::string& text) {
  Settings settings{.state_dir = "/nowhere/state", .data_dir = "/nowhere/data"};
  read_settings(parse_toml(text, "f.toml"), "/base", settings);
  return settings;
}

codex::Choices choices_of(const std::string& toml, const Environment& environment) {
  const auto settings = from_toml(toml);
  return launch::choose(settings, environment, settings.session);
}

}  // namespace

TEST_CASE("the example settings load") {
  const auto settings = load_settings(DROVER_SOURCE_DIR "/examples/config.toml");
  CHECK(settings.endpoints.at("gateway").context_window == 200'000U);
  CHECK(settings.session.sandbox == Sandbox::read_only);
  CHECK(settings.session.config.text == j("{'model_reasoning_summary':'concise'}"));
}

TEST_CASE("settings take their types, also from text") {
  const auto settings = from_toml(
      "\xef\xbb\xbftimeouts.request = 0.5\r\nlimits.queued_turns = '7'\r\n[session]\r\nnetwork = "
      "'TRUE'\r\n"
      "sandbox = 'Read-Only'\r\nwritable_roots = ['a', '/b']\r\nenv.PORT = 80\r\n");
  CHECK(settings.timeouts.request == 500ms);
  CHECK(settings.limits.queued_turns == 7);
  CHECK(settings.session.network == true);
  CHECK(settings.session.sandbox == Sandbox::read_only);
  CHECK(settings.session.writable_roots == std::vector<fs::path>{"/base/a", "/b"});
  CHECK(settings.session.env.at("PORT") == "80");
}

TEST_CASE("what cannot work is refused by name") {
  const auto [toml, words] = GENERATE(table<std::string, std::string>({
      {"sesion.model = 'm'", "unknown setting `sesion`"},
      {"endpoints.a.ur1 = 'x'", "unknown setting `endpoints.a.ur1`"},
      {"\nsession = ", "f.toml, line 2"},
      {"session.sandbox = 'open'", "one of read-only"},
      {"limits.line_bytes = 0", "`limits.line_bytes` must be a whole number"},
      {"endpoints.a.protocol = 'chat'", "Chat Completions"},
      {"endpoints.a.protocol = 'anthropic'", "Anthropic"},
      {"endpoints.default.url = 'http://h/v1/chat/completions'", "Chat Completions"},
      {"endpoints.a.max_output_tokens = 9", "maximum of output tokens"},
      {"session.max_output_tokens = 9", "maximum of output tokens"},
      {"session.config.model_max_output_tokens = 9", "maximum of output tokens"},
      {R"(session.config = '{"a":{"b":null}}')", "`config.a.b` is null"},
      {"session.endpoint = 'other'", "no endpoint `other`"},
      {"endpoints.default.url = 'localhost:80'", "not an http"},
      {"endpoints.default.url = 'http://me:pw@h'", "holds a password"},
      {"endpoints.default.api_key_env = 'UNSET'", "UNSET is not set"},
      {"endpoints.default.api_key_env = 'sk-pasted'", "not the key"},
      {"endpoints.default = { url = 'http://h', headers.A = \"x\\ny\" }", "one line"},
      {"session.cwd = '/nowhere/else'", "not a folder"},
      {"", "--offline"},
  }));
  CHECK_THAT(error_of([&] { choices_of(toml, {}); }).message, Contains(words));
}

TEST_CASE("a key goes only to the endpoint that names it") {
  const Environment environment{{"OPENAI_API_KEY", "sk-usual"}, {"OTHER", "sk-other\n"}};
  CHECK(choices_of("", environment).provider.base_url == "https://api.openai.com/v1");
  CHECK(choices_of("endpoints.default.url = 'http://h'", environment).provider.key == "sk-usual");
  const std::string named = "session.endpoint = 'a'\nendpoints.a.url = 'http://h/v1/?v=1'\n";
  CHECK(choices_of(named, environment).provider.key.empty());
  const auto provider =
      choices_of(named + "endpoints.a.api_key_env = 'OTHER'", environment).provider;
  CHECK(provider.key == "sk-other");
  CHECK(provider.base_url == "http://h/v1");
  CHECK(provider.query.at("v") == "1");
}

TEST_CASE("layers merge by key") {
  const auto merged = layered(
      {.model = "a", .effort = "low", .config = {j("{'f.x':1,'f.y':1}")}, .env = {{"A", "1"}}},
      {.model = "b", .config = {j("{'f':{'y':2}}")}, .env = {{"B", "2"}}});
  CHECK(merged.model == "b");
  CHECK(merged.effort == "low");
  CHECK(merged.config.text == j("{'f':{'x':1,'y':2}}"));
  CHECK(merged.env.size() == 2);
}

TEST_CASE("no pattern in pass_env lets a key through") {
  const Environment environment{{"PATH", "/bin"},
                                {"OPENAI_API_KEY", "sk-made-up-1"},
                                {"COPY", "Bearer sk-made-up-1"},
                                {"OTHER", "k"},
                                {"CI", "1"}};
  CHECK(launch::visible_environment(environment, {}) == Environment{{"PATH", "/bin"}});
  CHECK(launch::visible_environment(
            environment, from_toml("pass_env = ['*']\nendpoints.a.api_key_env = 'OTHER'")) ==
        Environment{{"CI", "1"}, {"PATH", "/bin"}});
}
