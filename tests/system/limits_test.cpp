#include <support/agent.hpp>

#include <atomic>
#include <ranges>

using namespace drover;
using namespace drover::test;

namespace {

using scripted::Interception;
using Clock = std::chrono::system_clock;

Interception usage_limit(std::optional<std::time_t> resets = {}) {
  if (!resets) return {429, j("{'error':{'type':'usage_limit_reached'}}")};
  return {429,
          j(fmt::format("{{'error':{{'type':'usage_limit_reached','resets_at':{}}}}}", *resets)),
          {{"x-codex-primary-used-percent", "100"},
           {"x-codex-primary-window-minutes", "300"},
           {"x-codex-primary-reset-at", std::to_string(*resets)}}};
}

struct Limited : Agent {
  void limit(std::function<Interception(const scripted::ModelRequest&)> intercept) {
    serve({.intercept = std::move(intercept)});
    operators.offline_url = url;
  }

  /// The endpoints `a` and `b`, known to the model by a header, and `default` as their pool.
  void use_pool() {
    operators.offline_url.clear();
    for (const char* name : {"a", "b"})
      operators.endpoints[name] = {.url = url, .headers = {{"x-account", name}}};
    operators.endpoints["default"].pool = {"a", "b"};
    operators.session.config = {
        j("{'model_providers.drover':{'request_max_retries':0,'stream_max_retries':0}}")};
  }

  std::string accounts() const {
    std::string used;
    for (const auto& request : requests()) used += request.headers.at("x-account");
    return used;
  }
};

}  // namespace

TEST_CASE_METHOD(Limited, "a refused request is made again as it was, and no tool runs twice") {
  EACH_CODEX();
  const auto backend = GENERATE(Backend::app_server, Backend::exec);
  limit([count = 0](const auto&) mutable {
    return ++count % 2 == 1 ? Interception{429, "{}"} : Interception{};
  });
  open({.backend = backend});
  CHECK(run("{'run':'echo ran >> log'},{'say':'Done.'}").status == TurnStatus::completed);
  CHECK(contents(workspace / "log") == "ran\n");
  CHECK(notices(events, "paused").size() == 2);
  CHECK(notices(events, "recovered").empty());
  REQUIRE(requests().size() == 4);
  CHECK_THAT(last_request(), Contains("function_call_output"));
  // `codex exec` goes on only with another prompt.
  if (backend == Backend::exec) return;
  CHECK(only<TurnFinished>(events).text == "Done.");
  CHECK(only<TurnFinished>(events).usage == Usage{200, 80, 20, 6});
  for (const std::size_t refused : {0U, 2U})
    CHECK(conversation_in(requests()[refused].body) ==
          conversation_in(requests()[refused + 1].body));

  // The history of a turn that took several tries is whole.
  session->stop().get();
  CHECK(session->submit("Next.").get().text == "Scripted answer 2 to: Next.");
}

TEST_CASE_METHOD(Limited, "a 429 that Codex retries by itself slows the others too") {
  limit([count = 0](const auto&) mutable {
    return ++count == 1 ? Interception{429, "{}", {{"retry-after", "1"}}} : Interception{};
  });
  open();
  CHECK(run("{'say':'Done.'}").text == "Done.");
  CHECK(engine->endpoints().at(0).refusals == 1);
  CHECK(engine->endpoints().at(0).state != EndpointState::open);
}

TEST_CASE_METHOD(Limited,
                 "fifty sessions send nothing into an exhausted quota, and restart staggered") {
  std::vector<Clock::time_point> refused;
  std::vector<Clock::time_point> taken;
  std::optional<std::time_t> resets;
  limit([&](const auto&) {
    if (!resets) resets = std::time(nullptr) + (is_sanitized ? 6 : 4);
    const bool is_over = std::time(nullptr) >= *resets;
    (is_over ? taken : refused).push_back(Clock::now());
    return is_over ? Interception{} : usage_limit(resets);
  });
  operators.session = {.cwd = workspace, .group = "g", .history = History::journal};
  open();
  std::vector<Session> sessions;
  std::vector<std::future<TurnFinished>> turns;
  std::atomic<int> told_of_reset = 0;
  std::atomic<bool> told_exactly = true;
  while (sessions.size() < 50) sessions.push_back(engine->open());
  const auto submit = [&](Session& to) {
    turns.push_back(to.submit("hello", [&](const Event& event) {
      const auto* notice = event.as<Notice>();
      if (notice == nullptr || !notice->resets) return;
      if (Clock::to_time_t(*notice->resets) != resets) told_exactly = false;
      ++told_of_reset;
    }));
  };
  for (auto& early : sessions | std::views::take(5)) submit(early);
  REQUIRE(eventually([&] { return told_of_reset > 0; }));
  for (auto& late : sessions | std::views::drop(5)) submit(late);
  const auto endpoint = engine->endpoints().at(0);
  for (auto& turn : turns) CHECK(turn.get().text == "Scripted answer 1 to: hello");

  CHECK(endpoint.state == EndpointState::paused);
  CHECK(endpoint.resets == Event::Time(std::chrono::seconds(resets.value())));
  CHECK(endpoint.quota.at(0).used_percent == 100);
  CHECK(told_of_reset >= 50);
  CHECK(told_exactly);
  CHECK(refused.size() <= 5);
  REQUIRE(taken.size() == 50);
  CHECK(taken.back() - taken.front() > 300ms);
}

TEST_CASE_METHOD(Limited,
                 "run fails at once on a quota with no reset time, or with one days away") {
  EACH_CODEX();
  const auto resets =
      GENERATE(std::optional<std::time_t>(), std::optional(std::time(nullptr) + 300'000));
  limit([&](const auto&) { return Interception{429, usage_limit(resets).body}; });
  const auto outcome = only<TurnFinished>(turn("hello"));
  CHECK(code_of(outcome) == ErrorCode::usage_limit_exceeded);
  CHECK((outcome.error.value().message.contains("timeouts.reset")) == resets.has_value());
  CHECK(requests().size() == 1);
}

TEST_CASE_METHOD(
    Limited,
    "a turn moves to another account with its finished steps, and the session stays there") {
  EACH_HISTORY();
  const auto failure = GENERATE(usage_limit(std::time(nullptr) + 3600), Interception{500, "{}"});
  limit([&, count = 0](const auto&) mutable { return ++count == 3 ? failure : Interception{}; });
  use_pool();
  open({.history = history});
  run("{'say':'First.'}");
  CHECK(run("{'run':'echo ran >> log'},{'say':'Second.'}").text == "Second.");
  CHECK(contents(workspace / "log") == "ran\n");
  CHECK(notices(events, "failover").size() == 1);
  CHECK(notices(events, "recovered").empty());

  open();
  CHECK(session->submit("Third.").get().text == "Scripted answer 3 to: Third.");
  CHECK(notices(stored("s"), "rebuilt").size() == (history == History::native ? 1 : 0));
  CHECK(accounts() == "aaabb");
}

TEST_CASE_METHOD(Limited, "a turn fails once every account has") {
  limit([](const auto&) { return Interception{500, "{}"}; });
  use_pool();
  open();
  CHECK(code_of(run("{'say':'No.'}")) == ErrorCode::server_error);
  CHECK(accounts() == "ab");
  CHECK(engine->endpoints().at(1).state == EndpointState::down);
  CHECK(code_of(run("{'say':'No.'}")) == ErrorCode::server_error);
  CHECK(accounts() == "abba");

  operators.endpoints["default"].pool = {"a", "default"};
  CHECK_THAT(error_of([&] { open(); }).message, Contains("`default` is a pool itself"));
}
