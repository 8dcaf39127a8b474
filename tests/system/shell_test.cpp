#include <drover/worktrees/worktrees.hpp>

#include <support/world.hpp>

#include <fcntl.h>

using namespace drover;
using namespace drover::test;

TEST_CASE_METHOD(World, "a caller's command ends with its session, however that ends") {
  const Sleeper sleeper;
  Engine engine(settings());
  auto session = engine.open();
  auto outcome = session.run({fmt::format("setsid {0} & {0}", sleeper.command())});
  REQUIRE(eventually([&] { return sleeper.count() >= 2; }));
  SECTION("a cancel") { engine.cancel(session.id()); }
  SECTION("a close") { session.close(); }
  CHECK(sleeper.count() == 0);
  const auto ended = outcome.get();
  CHECK(ended.cancelled);
  CHECK_FALSE(ended.exit_code);
  CHECK(requests().empty());
}

TEST_CASE_METHOD(World, "a command that cannot run is an error, not a failed check") {
  Engine engine(settings());
  CHECK(error_of([&] { return engine.open().run({" "}).get(); }).code == ErrorCode::invalid_input);
  auto session = engine.open({}, {.environment = Execution::none});
  CHECK(error_of([&] { return session.run({"true"}).get(); }).code == ErrorCode::unsupported);
}

TEST_CASE_METHOD(World, "a program can have worktrees with no batch") {
  sh("git init -q; echo 1 > file");
  worktrees::Worktrees trees(settings(), {.folder = scratch / "trees"});
  auto tree = trees.open(workspace, "fix", "key");
  CHECK(error_of([&] { return trees.open(workspace, "fix", "key"); }).code ==
        ErrorCode::session_busy);
  // At once, in place and of the same size: only the time tells.
  io::File(tree.place(workspace / "file"), O_WRONLY).write("2");
  CHECK_THAT(tree.commit("Fix").patch, Contains("-1\n+2\n"));
  CHECK(tree.close());
  CHECK(contents(workspace / "file") == "1\n");
}

TEST_CASE_METHOD(World, "a checkout with too much to copy is refused before git stores it") {
  sh("git init -q; truncate --size 1025M data");
  worktrees::Worktrees trees(settings(), {.folder = scratch / "trees"});
  const auto error = error_of([&] { return trees.open(workspace, "fix", "key"); });
  CHECK(error.code == ErrorCode::limit_exceeded);
  CHECK_THAT(error.message, Contains("such as data"));
}
