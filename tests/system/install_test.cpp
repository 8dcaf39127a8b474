#include <drover/codex/releases.hpp>
#include <drover/launch/environment.hpp>

#include <support/world.hpp>

#include <list>
#include <set>

using namespace drover;
using namespace drover::test;

namespace {

/// A machine with no Codex, and with the real npm's settings and cache.
struct Bare : World {
  Bare() {
    environment = io::current_environment();
    environment["XDG_DATA_HOME"] = scratch.path();
    environment["XDG_CONFIG_HOME"] = scratch.path();
    environment["OPENAI_API_KEY"] = made_up_key;
  }

  std::set<std::string> installed() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(data)) names.insert(entry.path().filename());
    return names;
  }

  fs::path data = scratch / "drover-codex";
};

}  // namespace

TEST_CASE("every version is pinned for every platform") {
  std::set<std::string_view> hashes;
  std::set<std::pair<std::string_view, std::string_view>> packages;
  for (const auto& release : codex::releases) {
    CHECK(release.sha512.size() == 88);
    hashes.insert(release.sha512);
    packages.emplace(release.version, release.platform);
  }
  CHECK(hashes.size() == 12);
  CHECK(packages.size() == 12);
}

TEST_CASE_METHOD(Bare, "racing first runs install Codex once, whole") {
  fs::create_directories(data / ".staging-left-by-a-crash");
  std::list<Background> runs;
  for (int i = 0; i < 2; ++i) runs.emplace_back(command({"run", "hello", "--state-dir", state}));
  std::size_t installs = 0;
  for (auto& run : runs) {
    const auto result = run.wait();
    CHECK(result.output == "Scripted answer 1 to: hello\n");
    installs += result.exit.errors.contains("installing Codex") ? 1U : 0U;
  }
  CHECK(installs == 1);

  environment["PATH"] = "/nowhere";
  const auto folder = fs::path(trim(drover({"install"}).output)).parent_path().parent_path();
  CHECK(installed() == std::set<std::string>{folder.filename(), "install.lock", "kits"});
  for (const char* part : {"bin/codex-code-mode-host", "codex-path/rg", "codex-resources/bwrap"})
    CHECK(fs::exists(folder / part));
}

TEST_CASE_METHOD(Bare, "a tarball is installed only if it is the pinned one") {
  const auto tarball =
      std::string(trim(sh("npm pack --silent @openai/codex@0.153.4-darwin-arm64")));
  environment["PATH"] = "/nowhere";
  const auto other = drover({"install", "0.153.4", "--from", tarball});
  CHECK(other.exit.code == 1);
  CHECK_THAT(other.exit.errors, Contains("its SHA-512 is"));
  CHECK_THAT(drover({"install"}).exit.errors, Contains("cannot start npm") && Contains("--from"));
  CHECK(installed() == std::set<std::string>{"install.lock"});

  CHECK(drover({"install", "0.153.4", "--platform", "darwin-arm64", "--from", tarball}).exit.code ==
        0);
  CHECK(fs::exists(data / "0.153.4-darwin-arm64/bin/codex"));
}
