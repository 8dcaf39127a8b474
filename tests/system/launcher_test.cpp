#include <drover/io/frames.hpp>
#include <drover/io/passage.hpp>
#include <drover/launch/launcher.hpp>

#include <support/launched.hpp>

#include <csignal>

using namespace drover;
using namespace drover::test;

namespace {

struct Wrapped : Launched {
  Wrapped() {
    launch_with(R"({"kind":"bubblewrap"})");
    count_homes = [this] { return count_entries(state / "cells"); };
  }
};

/// The least that a user's launcher can be: it only lowers the priority.
class Nice final : public launch::Launcher {
 public:
  explicit Nice(fs::path home) : home_(std::move(home)) {}

  Traits traits() const override { return {.shows_programs = true, .shows_workspace = true}; }

  io::Command prefix(const launch::Cell& /*cell*/) override {
    return {{"nice", "-n", "1"}, {{"PATH", "/usr/bin:/bin"}, {"HOME", home_}}};
  }

 private:
  fs::path home_;
};

}  // namespace

TEST_CASE_METHOD(Wrapped, "bubblewrap keeps the contract of launchers") {
  check_launcher_contract(*this);
}

TEST_CASE_METHOD(Launched, "a user's own launcher keeps the contract of launchers") {
  launch_with("{}");
  launcher_json.clear();
  operators.launchers["it"].own = std::make_shared<Nice>(scratch / "far");
  count_homes = [this] { return count_entries(scratch / "far/.local/share/drover-far/homes"); };
  check_launcher_contract(*this);
}

TEST_CASE_METHOD(Wrapped, "bubblewrap runs each pinned Codex, with its catalog") {
  EACH_CODEX();
  open({.code_mode = false});
  CHECK_THAT(output_of("echo $((6 * 7))"), Contains("42"));
}

TEST_CASE_METHOD(Wrapped, "bubblewrap shows a session its own files alone, even with no sandbox") {
  scratch.write("home/private", "of-the-user");
  fs::create_symlink(scratch / "home/private", workspace / "AGENTS.md");
  operators.hidden = {scratch.write("workspace/deep/.env", "of-the-operator")};
  operators.session.sandbox = Sandbox::external;
  operators.session.group = "g";
  open();
  const Sleeper sleeper;
  auto other = engine->open("other");
  other
      .submit(running("echo of-the-other >$HOME/note; echo of-the-other >/tmp/note; setsid " +
                      sleeper.command() + " >/dev/null 2>&1 & sleep 0.1"))
      .get();
  REQUIRE(eventually([&] { return sleeper.count() == 1; }));

  const auto seen = output_of(fmt::format(
      "cat {0}/home/private $HOME/note /tmp/note deep/.env; ls {1} {1}/cells/*; mv deep moved; "
      "cat /proc/*/cmdline | tr '\\0' '\\n' | grep -c '^sleep'; touch /usr/new /new $HOME/mine; ls "
      "$HOME",
      scratch.path().string(), state.string()));
  CHECK_THAT(seen, !Contains("of-the-") && !Contains("journal") && Contains("mine"));
  CHECK_THAT(seen, Contains("/usr/new") && Contains("'/new'") && Contains("\n0\n"));
  CHECK(fs::exists(workspace / "deep/.env"));
  CHECK_THAT(requests().at(0).body, !Contains("of-the-user"));
  session->stop().get();
  CHECK_THAT(output_of("ls $HOME"), Contains("mine"));
}

TEST_CASE_METHOD(Wrapped, "a cell with the user's home plants no settings, and moves no login") {
  const auto home = scratch / "home";
  scratch.write("home/.codex/auth.json", "{}");
  answer(running("mv .config a; mv .codex b; mkdir -p .config/drover; "
                 "touch .config/drover/config.toml ran"),
         {"--set", "session.launcher=bubblewrap", "--sandbox", "external", "--cwd", home});
  CHECK(fs::exists(home / "ran"));
  CHECK_FALSE(fs::exists(home / ".config/drover/config.toml"));
  CHECK(fs::exists(home / ".codex/auth.json"));
}

TEST_CASE_METHOD(Wrapped, "a cell with no sandbox can commit, but gives git nothing to run") {
  const std::string commit = "git -c user.name=a -c user.email=a@a commit -q --allow-empty -m ";
  sh("git init -q; rm -rf .git/hooks; git config extensions.worktreeConfig true; " + commit +
     "first; git worktree add -q ../linked; git worktree add -q ../unseen");
  const auto linked = scratch / "linked";
  const auto guarded = [&] {
    return sh("cat .git/config .git/worktrees/*/commondir ../linked/.git");
  };
  const auto before = guarded();
  open({.writable_roots = {{linked}}});
  CHECK_THAT(output_of("git log --oneline"), Contains("first"));
  open({.sandbox = Sandbox::external, .writable_roots = {{linked}}});
  output_of(fmt::format(
      "{0}second; (cd ../linked; {0}third); git config filter.x.clean x; mv .git moved; cd .git; "
      "mkdir -p hooks; for file in config config.worktree hooks/pre-commit worktrees/*/commondir "
      "worktrees/linked/config.worktree ../../linked/.git; do echo '#' >>$file; done",
      commit));
  CHECK(guarded() == before);
  for (const char* name : {"hooks", "config.worktree", "worktrees/linked/config.worktree"})
    CHECK(fs::is_empty(workspace / ".git" / name));
  CHECK_THAT(sh("git log --oneline --all"), Contains("second") && Contains("third"));

  // No mount keeps a file from being made, so it is for the batch to notice these.
  output_of("cp -r .git/objects .git/refs .git/HEAD .");
  for (const char* change : {"echo .. >.git/commondir", "rm .git/commondir; echo >.git/HEAD"}) {
    CAPTURE(change);
    output_of(change);
    const auto finished =
        drover({"batch", "-", "--worktree", "--worktree-dir", scratch / "worktrees"},
               R"({"prompt":"hi"})");
    CHECK_THAT(finished.output + finished.exit.errors, Contains("settings in another folder"));
  }
}

TEST_CASE_METHOD(Wrapped, "bubblewrap shows the user's certificates, and follows no agent's link") {
  scratch.write("home/private", "of-the-user");
  sh("git init -q; rm -rf .git/hooks; ln -s ../../home .git/hooks; ln -s ../home/private link; "
     "openssl req -x509 -newkey ed25519 -nodes -subj /CN=own -keyout /dev/null -out "
     "../home/own.pem "
     "2>&1; cp ../home/own.pem ../home/codex.pem; ln -s own.pem ../home/ca.pem");
  const auto codex_roots = (scratch / "home/codex.pem").string();
  environment["SSL_CERT_FILE"] = scratch / "home/ca.pem";
  environment["CODEX_CA_CERTIFICATE"] = codex_roots;
  environment["CURL_CA_BUNDLE"] = workspace / "link";
  const auto seen =
      answer(running(fmt::format(
                 "cat $SSL_CERT_FILE {} | grep -c BEGIN | sed s/^/files=/; "
                 "cat link .git/hooks/private; grep -ahz ^CODEX_CA /proc/*/environ | tr -d '\\0'",
                 codex_roots)),
             {"--set", "session.launcher=bubblewrap", "--sandbox", "external"});
  CHECK_THAT(seen, Contains("files=2") && !Contains("of-the-user") &&
                       Contains("CODEX_CA_CERTIFICATE=" + codex_roots));
}

TEST_CASE_METHOD(Wrapped, "a session whose launcher is gone says how it can be destroyed") {
  open();
  output_of("true");
  operators.launchers.clear();
  operators.session.launcher.reset();
  session.reset();
  engine.emplace(operators);
  const fs::path home = *fs::directory_iterator(state / "homes");
  CHECK_THAT(error_of([&] { engine->destroy("s"); }).message, Contains("delete " + home.string()));
  fs::remove_all(home);
  engine->destroy("s");
  CHECK(engine->list({}, 1).empty());
}

TEST_CASE_METHOD(Launched, "Ctrl-C does not wait for a launcher that is still connecting") {
  const Sleeper sleeper;
  launch_with(R"({"kind":"command","silence":900,"command":["sh","-c","exec )" + sleeper.command() +
              R"("]})");
  Background running_drover(run_command("hi"));
  REQUIRE(eventually([&] { return sleeper.count() == 1; }));
  running_drover.process().signal(SIGINT);
  running_drover.wait();
  CHECK(eventually([&] { return sleeper.count() == 0; }));
}

TEST_CASE_METHOD(Wrapped,
                 "a cancel behind a launcher lets Codex's sandbox clear its mount points") {
  const Sleeper sleeper;
  open();
  auto turn = start_spawning(sleeper);
  CHECK(count_entries(workspace) > 0);
  session->cancel().get();
  CHECK(count_entries(workspace) == 0);
  CHECK(turn.get().status == TurnStatus::interrupted);
}

TEST_CASE_METHOD(Wrapped, "a conversation moves between launchers") {
  open({.launcher = "local"});
  std::size_t count = 0;
  for (const char* launcher : {"local", "bubblewrap", "local"}) {
    session->update({.launcher = launcher});
    CHECK(session->submit("go").get().text == fmt::format("Scripted answer {} to: go", ++count));
    CHECK(count_homes() == (count > 1 ? 1 : 0));
  }
}

TEST_CASE_METHOD(Wrapped, "a batch in bubblewrap has its worktrees, git and checks") {
  sh("git init -q; echo a >file; git add file; git -c user.name=a -c user.email=a@a commit -qm "
     "first");
  const auto task =
      JsonWriter()
          .add("prompt", running("git log --oneline; echo b >file"))
          .add("check", "git log | grep first && grep b file && [ $HOME = /drover/home ]")
          .add("launcher", "bubblewrap");
  const auto finished =
      drover({"batch", "-", "--worktree", "--worktree-dir", scratch / "worktrees"},
             JsonWriter(task).done().text);
  CAPTURE(finished.output);
  CHECK(finished.exit.code == 0);
  CHECK_THAT(JsonView(finished.output)["text"].text(), Contains("first"));
  CHECK(contents(workspace / "file") == "a\n");
}

TEST_CASE_METHOD(Launched, "what a launcher cannot do is refused before anything runs") {
  operators.launchers["far"] = {.kind = LauncherKind::command, .command = {"false"}};
  operators.launchers["box"] = {
      .kind = LauncherKind::container, .image = "image", .workspace = Workspace::volume};
  const auto refusal = [&](const SessionSettings& given) {
    return error_of([&] { Engine(operators).check(given); });
  };
  const Approvals by_path{{}, {{{"apply_patch", "kept"}}}};
  for (const auto& given :
       std::vector<SessionSettings>{{.backend = Backend::exec, .launcher = "bubblewrap"},
                                    {.launcher = "far", .repository = "https://example.test/a.git"},
                                    {.approvals = by_path, .launcher = "far"},
                                    {.writable_roots = {{"/more"}}, .launcher = "box"}}) {
    CHECK(refusal(given).code == ErrorCode::unsupported);
  }
  CHECK_THAT(refusal({.launcher = "other"}).message, Contains("box, bubblewrap, far, local"));
  for (const auto& [given, word] : std::vector<std::pair<LauncherSettings, std::string>>{
           {{}, "`kind`"},
           {{.kind = LauncherKind::command}, "`command`"},
           {{.kind = LauncherKind::container}, "`image`"},
           {{.kind = LauncherKind::bubblewrap, .network = "none"}, "only the kind `container`"}}) {
    operators.launchers["bad"] = given;
    CHECK_THAT(refusal({.launcher = "bad"}).message, Contains("launchers.bad") && Contains(word));
  }

  auto options = login_options();
  options.insert(options.begin(), {"run", "hi", "--set", "session.launcher=bubblewrap"});
  environment.erase("OPENAI_API_KEY");
  CHECK_THAT(drover(options).exit.errors, Contains("does not support an endpoint with a login"));
  const Strings far_batch{"batch", "-", "--worktree", "--set",
                          R"(launchers.far={"kind":"command","command":["false"]})"};
  CHECK_THAT(drover(far_batch, R"({"prompt":"hi","launcher":"far"})").exit.errors,
             Contains("has its workspace elsewhere"));
  use_scripted_codex();
  CHECK(code_of(Engine(settings()).open({}, {.launcher = "bubblewrap"}).submit("hi").get()) ==
        ErrorCode::unsupported);
  CHECK(requests().empty());
}

TEST_CASE_METHOD(Launched, "a launcher that fails says why, and nothing runs without it") {
  const auto [given, words] = GENERATE(table<std::string, std::string>(
      {{R"({"kind":"command","command":["sh","-c","echo no route >&2; exit 255"]})", "no route"},
       {R"({"kind":"command","command":["sh","-c","exec sleep 90"],"silence":0.1})",
        "does not answer"},
       {R"({"kind":"bubblewrap","command":["no-such-program"]})", "no-such-program"},
       {R"({"kind":"bubblewrap","options":["--disable-userns"]})", "sandbox cannot start"}}));
  launch_with(given);
  operators.limits.recoveries = 1;
  open();
  CHECK_THAT(to_json(run("{'run':'touch made'}").error).text, Contains(words));
  CHECK(requests().empty());
}

TEST_CASE("frames come out as they went in, however the stream is cut") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    std::vector<std::pair<std::uint32_t, std::string>> sent(dice.below(20));
    std::string stream;
    for (auto& [number, bytes] : sent) {
      number = static_cast<std::uint32_t>(dice.below(1ULL << 32U));
      bytes = dice.text({"a", std::string(1, '\0'), "\xff", "\n"}, 40);
      io::Frame{io::Frame::Kind::data, number, bytes}.append_to(stream);
    }
    io::FrameReader reader;
    decltype(sent) got;
    for (const auto& piece : dice.pieces(stream, 30)) {
      reader.feed(piece);
      while (const auto frame = reader.next()) got.emplace_back(frame->number, frame->bytes);
    }
    REQUIRE(got == sent);
  }
}

TEST_CASE("a far side that never starts is given up") {
  const io::Passage passage{.name = "mute", .shell = {{"sleep", "900"}}, .silence = 50ms};
  std::promise<io::Exit> exited;
  io::Loop loop;
  const auto process = io::passage_launcher(loop, [](const io::Job& job) { job(); })(
      {.passage = std::make_shared<io::Passage>(passage)},
      {[](const auto&) {}, [] {}, [&](const io::Exit& exit) { exited.set_value(exit); }});
  CHECK_THAT(exited.get_future().get().describe(), Contains("does not answer"));
}

TEST_CASE("a far side that breaks the protocol is given up") {
  using Kind = io::Frame::Kind;
  const std::string too_long(io::max_frame_bytes + 1, 'x');
  for (const auto& frame : std::vector<io::Frame>{{Kind::opened, 1, "\x07"},
                                                  {Kind::port, 80},
                                                  {Kind::argument},
                                                  {Kind::output, 0, too_long}}) {
    const Scratch scratch;
    auto bytes = "a login's banner" + std::string(io::outpost_greeting);
    io::Frame{Kind::started}.append_to(bytes);
    frame.append_to(bytes);
    const io::Passage passage{.name = "odd",
                              .shell = {{"tail", "-c", "+1", "-f", scratch.write("stream", bytes)}},
                              .silence = patience,
                              .end = [] { return false; }};
    std::promise<io::Exit> exited;
    io::Loop loop;
    const auto process = io::passage_launcher(loop, [](const io::Job& job) { job(); })(
        {.passage = std::make_shared<io::Passage>(passage)},
        {[](const auto&) {}, [] {}, [&](const io::Exit& exit) { exited.set_value(exit); }});
    const auto exit = exited.get_future().get();
    CHECK_THAT(exit.describe(), Contains("no outpost sends") || Contains("too long"));
    CHECK(exit.may_run_on);
  }
}
