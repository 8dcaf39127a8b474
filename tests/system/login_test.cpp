#include <drover/io/files.hpp>
#include <drover/io/http.hpp>
#include <drover/scripted/script.hpp>

#include <support/world.hpp>

#include <fcntl.h>

#include <list>

using namespace drover;
using namespace drover::test;

namespace {

/// A token service that takes each refresh token once, and a model that takes only the latest
/// access token. As Codex's proxy, it refuses every other host.
class Account {
 public:
  Account() {
    loop_.call([this] { server_.start(); });
  }
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;

  ~Account() {
    loop_.call([this] {
      held_.clear();
      server_.close();
    });
    loop_.join();
  }

  static std::string tokens(std::size_t number) {
    return j(fmt::format(
        "{{'id_token':'{}','access_token':'{}','refresh_token':'made-up-refresh-{}','account_id':'"
        "a'}}",
        token("{'https://api.openai.com/auth':{'chatgpt_account_id':'a','chatgpt_user_id':'u'}}"),
        access_token(number), number));
  }

  /// The first has expired.
  static std::string access_token(std::size_t number) {
    return token(fmt::format("{{'exp':{}}}", number == 0 ? 1 : 4'000'000'000 + number));
  }

  const std::string& url() const { return server_.url(); }

  std::atomic<std::size_t> refreshes = 0;  ///< Refused ones too.
  std::atomic<unsigned> refresh_status = 200;
  /// Once so many requests have the prompt `revoke-now`, all are refused along with their token.
  std::atomic<std::size_t> revokes_at = 0;

  void during_refresh(io::Job job) {
    loop_.call([&] { during_refresh_ = std::move(job); });
  }

 private:
  void serve(const io::HttpRequest& request, const std::shared_ptr<io::Responder>& responder) {
    if (request.target == "/token") return responder->respond(refresh(request));
    if (!request.target.ends_with("/responses")) return responder->respond({404, "{}"});
    if (request.method != "POST") return responder->respond({426, "{}"});
    const auto bearer = request.header("authorization");
    if (revoked_ || bearer != "Bearer " + access_token(number_))
      return responder->respond(
          {401, j(fmt::format("{{'error':{{'message':'bad: {}'}}}}", bearer))});
    if (revokes_at == 0 || !request.body.contains("revoke-now")) {
      auto reply = model_.answer(request.body);
      return responder->respond(
          {static_cast<unsigned>(reply.status), std::move(reply.body), "text/event-stream"});
    }
    held_.push_back(responder);
    if (held_.size() < revokes_at) return;
    revokes_at = 0;
    revoked_ = true;
    for (const auto& held : std::exchange(held_, {})) serve(request, held);
  }

  io::HttpResponse refresh(const io::HttpRequest& request) {
    ++refreshes;
    during_refresh_();
    if (refresh_status != 200) return {refresh_status, "{}"};
    if (JsonView(request.body)["refresh_token"].text() !=
        fmt::format("made-up-refresh-{}", number_))
      return {401, j("{'error':{'code':'refresh_token_reused'}}")};
    revoked_ = false;
    return {200, tokens(++number_)};
  }

  std::size_t number_ = 0;
  bool revoked_ = true;
  io::Job during_refresh_ = [] {};
  std::vector<std::shared_ptr<io::Responder>> held_;
  scripted::Model model_{1};
  io::Loop loop_;
  io::HttpServer server_{
      loop_,
      {},
      {[](const io::HttpRequest&) { return std::optional<io::HttpResponse>(); },
       [this](const io::HttpRequest& request, const auto& responder) { serve(request, responder); },
       [](unsigned status, const auto&) { return io::HttpResponse{status}; }}};
};

struct Login : World {
  Login() {
    url = account.url() + "/v1";
    options = login_options();
    options.insert(
        options.end(),
        {"--set", "session.env.CODEX_REFRESH_TOKEN_URL_OVERRIDE=" + account.url() + "/token"});
    environment["DROVER_LOG"] = "debug";
    scratch.write(
        file,
        j("{'auth_mode':'chatgpt','unknown':1,'last_refresh':'2020-01-01T00:00:00Z','tokens':") +
            Account::tokens(0) + "}",
        0640);
  }

  /// Two Drovers with a state folder each. The login has expired at their start, and is refused
  /// again when all sessions are in their second turn.
  void converse(std::size_t sessions, const std::function<std::string(std::size_t)>& settings_of) {
    account.revokes_at = sessions;
    std::string tasks;
    for (std::size_t i = 0; i < sessions / 2; ++i)
      tasks += j(fmt::format("{{'prompts':['one','revoke-now','three'],{}}}\n", settings_of(i)));
    std::list<Background> batches;
    for (const char* name : {"first", "second"}) {
      Strings arguments{"batch", scratch.write("tasks.jsonl", tasks), "--state-dir",
                        scratch / "states" / name};
      arguments.insert(arguments.end(), options.begin(), options.end());
      batches.emplace_back(command(arguments));
    }
    for (auto& batch : batches) {
      const auto finished = batch.wait();
      CAPTURE(finished.output, finished.exit.errors);
      CHECK(finished.exit.code == 0);
      CHECK(std::ranges::count_if(lines_of(finished.output), [](const std::string& line) {
              return line.contains("Scripted answer 3 to: three");
            }) == static_cast<std::ptrdiff_t>(sessions / 2));
      CHECK_THAT(finished.output + finished.exit.errors,
                 !Contains("made-up-refresh") && !Contains("e30."));
    }
    CHECK(account.refreshes == 2);
    const auto stored = contents(file);
    CHECK(same_json(JsonView(stored)["tokens"].copy(), {Account::tokens(2)}));
    CHECK(JsonView(stored)["unknown"].integer() == 1);
    CHECK(fs::status(file).permissions() == fs::perms(0640));
    for (const auto& secret :
         {std::string("made-up-refresh"), Account::access_token(1), Account::access_token(2)})
      CHECK(files_holding(scratch / "states", secret).empty());
  }

  Account account;
  Strings options;
  fs::path file = scratch / "home/.codex/auth.json";
};

std::string own_process(std::size_t task) { return fmt::format("'group':'g{}'", task); }

}  // namespace

TEST_CASE_METHOD(Login, "twenty processes on one login refresh it once each time") {
  converse(20, own_process);
}

TEST_CASE_METHOD(Login, "one refresh also serves") {
  SECTION("threads that share a process") {
    converse(8, [](std::size_t) { return "'group':'g'"; });
  }
  SECTION("`codex exec`") {
    converse(4, [](std::size_t) { return "'backend':'exec'"; });
  }
  SECTION("the oldest Codex") {
    use_codex("0.153.4");
    converse(4, own_process);
  }
}

TEST_CASE_METHOD(Login, "a login that cannot be refreshed fails the turn, and is left as it is") {
  const auto before = contents(file);
  account.refresh_status = 401;
  CHECK(code_of(only<TurnFinished>(turn("hello", options))) == ErrorCode::authentication_error);
  CHECK(contents(file) == before);
}

TEST_CASE_METHOD(Login, "a token that is repeated is neither shown nor stored, even a new one") {
  options.insert(options.end(), {"--sandbox", "full-access", "--set", "session.history=journal"});
  const auto seen = answer(running("cat ~/.codex/auth.json"), options);
  CHECK_THAT(seen, Contains("[redacted]") && !Contains("made-up-refresh") && !Contains("e30."));
  CHECK(files_holding(state, "made-up-refresh").empty());
}

TEST_CASE_METHOD(Login, "a login stays hidden from a command that runs while it is refreshed") {
  const auto* waits =
      R"(script: [{"call":"exec_command","arguments":{"yield_time_ms":30000,"cmd":)"
      R"("touch began; until test -e go; do sleep 0.05; done; cat ~/.codex/auth.json >seen 2>&1"}}])";
  Strings arguments{"run", "--sandbox", "workspace-write", waits};
  arguments.insert(arguments.end(), options.begin(), options.end());
  Background bystander(command(arguments));
  REQUIRE(eventually([&] { return fs::exists(workspace / "began"); }));
  account.revokes_at = 1;
  answer("revoke-now", options);
  REQUIRE(account.refreshes == 2);
  scratch.write(workspace / "go", "");
  CHECK(bystander.wait().exit.code == 0);
  CHECK_THAT(contents(workspace / "seen"), Contains("Permission denied"));
}

TEST_CASE_METHOD(Login, "new tokens are kept though the login's other fields change meanwhile") {
  account.during_refresh([path = file, text = R"({"later":2,)" + contents(file).substr(1)] {
    io::File(path, O_WRONLY).write(text);
  });
  CHECK(answer("hello", options) == "Scripted answer 1 to: hello");
  const auto stored = contents(file);
  CHECK(same_json(JsonView(stored)["tokens"].copy(), {Account::tokens(1)}));
  CHECK(JsonView(stored)["later"].integer() == 2);
}
