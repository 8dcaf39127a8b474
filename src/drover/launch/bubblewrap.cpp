#include <drover/io/files.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/guards.hpp>
#include <drover/launch/launchers.hpp>

#include <unistd.h>

#include <algorithm>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

/// All else is left out, /home, /root, /run and /var with it.
constexpr std::array system_folders{"/usr",   "/bin",    "/sbin", "/lib", "/lib32",
                                    "/lib64", "/libx32", "/etc",  "/opt", "/nix/store"};

/// The ordinary variables that name a file of certificates.
constexpr std::array certificate_variables{"SSL_CERT_FILE",      "CURL_CA_BUNDLE",
                                           "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
                                           "GIT_SSL_CAINFO",     "NIX_SSL_CERT_FILE"};

/// The mounts of a cell, each behind those above it.
class Layout {
 public:
  void show(const fs::path& path, bool writable) {
    mounts_[path] = {writable ? "--bind" : "--ro-bind", path, path};
    shown_.insert(path);
  }

  void add(const fs::path& path, Strings arguments) {
    arguments.push_back(path);
    mounts_[path] = std::move(arguments);
  }

  /// Covers `path`, if a folder around it would show it.
  void hide(const fs::path& path) {
    if (std::ranges::none_of(shown_, [&](const auto& x) { return io::is_within(path, x); })) return;
    add(path, fs::is_directory(path) ? Strings{"--tmpfs"} : Strings{"--ro-bind", "/dev/null"});
  }

  void append_to(Strings& arguments) const {
    for (const auto& entry : mounts_) arguments.append_range(entry.second);
  }

 private:
  std::map<fs::path, Strings> mounts_;
  std::set<fs::path> shown_;
};

class Bubblewrap final : public Launcher {
 public:
  Bubblewrap(const Settings& settings, LauncherSettings given)
      : settings_(settings), given_(std::move(given)) {}

  Traits traits() const override { return {true, true, true, std::string(cell_home) + "/.drover"}; }

  io::Command prefix(const Cell& cell) override {
    auto arguments = given_.command.empty() ? Strings{"bwrap"} : given_.command;
    // As the first process, the outpost is out of the reach of signals from inside.
    arguments.append_range(Strings{"--unshare-all", "--share-net", "--unshare-user", "--as-pid-1",
                                   "--cap-drop", "ALL", "--chdir", "/"});
    // Root without capabilities cannot make the user namespace of Codex's own sandbox.
    if (geteuid() == 0) arguments.append_range(Strings{"--uid", "1000", "--gid", "1000"});
    layout_of(cell).append_to(arguments);
    arguments.append_range(given_.options);
    arguments.append_range(Strings{"--remount-ro", "/", "--"});

    auto environment = visible_environment(cell.environment, settings_);
    environment.merge(proxy_variables(cell.environment));
    std::erase_if(environment, [](const auto& entry) {
      return entry.first.starts_with("XDG_") || entry.first == "TMPDIR";
    });
    environment["HOME"] = cell_home;
    for (const char* name : certificate_variables) {
      if (const auto file = file_to_show(cell, name)) environment[name] = *file;
    }
    return {std::move(arguments), std::move(environment), "/", cell.keeper};
  }

  /// The keeper has.
  bool end(const std::string& /*run*/) override { return true; }

  bool remove(const std::string& home) override {
    unlock(files_of(home));
    fs::remove_all(files_of(home));
    return true;
  }

 private:
  /// They hold Codex's databases.
  fs::path files_of(const std::string& home) const {
    return (settings_.sqlite_dir.empty() ? settings_.state_dir : settings_.sqlite_dir) / "cells" /
           home;
  }

  /// Tools leave read-only folders in `$HOME`, such as Go's modules.
  static void unlock(const fs::path& folder) {
    if (!fs::is_directory(fs::symlink_status(folder))) return;
    fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add);
    for (const auto& entry : fs::directory_iterator(folder)) unlock(entry);
  }

  Layout layout_of(const Cell& cell) const {
    Layout layout;
    std::error_code absent;
    for (const fs::path folder : system_folders) {
      if (fs::is_symlink(folder, absent)) {
        layout.add(folder, {"--symlink", fs::read_symlink(folder)});
      } else if (fs::exists(folder, absent)) {
        layout.show(folder, false);
      }
    }
    // It is often a link into /run.
    if (const auto resolver = fs::canonical("/etc/resolv.conf", absent);
        !absent && !io::is_within(resolver, "/etc"))
      layout.show(resolver, false);
    if (const auto home = fs::canonical(variable(cell.environment, "HOME"), absent); !absent)
      layout.hide(home);
    layout.add("/dev", {"--dev"});
    layout.add("/proc", {"--proc"});
    layout.add("/tmp", {"--tmpfs"});
    if (!cell.home.empty()) {
      io::make_private_dir(files_of(cell.home));
      layout.add(cell_home, {"--bind", files_of(cell.home)});
    }
    for (const auto& folder : given_.mounts) layout.show(fs::canonical(folder), false);
    for (const char* name : certificate_variables) {
      if (const auto file = file_to_show(cell, name)) layout.show(*file, false);
    }
    for (const auto& folder : cell.folders) layout.show(folder, true);
    for (const auto& path : cell.read_only) layout.show(path, false);
    for (const auto& path : cell.hidden) layout.hide(path);
    return layout;
  }

  const Settings& settings_;
  LauncherSettings given_;
};

}  // namespace

std::shared_ptr<Launcher> bubblewrap_launcher(const Settings& settings, LauncherSettings given) {
  return std::make_shared<Bubblewrap>(settings, std::move(given));
}

}  // namespace drover::launch
