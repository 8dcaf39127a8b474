#pragma once

#include <drover/launch/provisioner.hpp>
#include <drover/launch/terrain.hpp>
#include <drover/launch/workspace.hpp>

namespace drover::launch {

/// A home behind a launcher. The folder of this machine that stands for it holds only this record,
/// so nothing that a command has written there is ever opened here.
struct FarHome {
  std::string launcher;
  std::string id;              ///< `Cell::home`.
  std::filesystem::path path;  ///< There. It ends with `id` and the name that it has here.

  static std::optional<FarHome> at(const Home& home);
};

/// The place behind one launcher, and all that Drover does there. Calls may block and overlap.
class Site {
 public:
  /// It starts nothing. `settings` must outlive it. See `FarShell` for `closing`.
  Site(const Settings& settings, const Environment& environment, std::string launcher,
       std::stop_token closing = {});

  /// Looks at the workspace as it is now. Throws `unsupported` for what cannot work there.
  Grounds grounds(const Kit& kit, const SessionId& session, const codex::Choices& choices);

  /// Codex, with only the environment that it finds there.
  io::Command app_server(const Kit& kit, const HostSpec& host);

  /// See `Provisioner::prepare_far_shell`.
  io::Command shell(const Kit& kit, const HostSpec& host);

  void grant(const FarHome& home, const std::string& name, bool granted);

  /// The first of these files that the home has.
  std::optional<std::string> read(const FarHome& home,
                                  const std::vector<std::filesystem::path>& files);

  void remove(const FarHome& home);

 private:
  std::shared_ptr<const Terrain> terrain(const Kit& kit);
  Cell cell(std::string home = {}, std::vector<std::filesystem::path> folders = {}) const;
  void add_programs(Cell& cell, const Programs& programs) const;
  io::Command shell_in(const Cell& cell) const;
  void errand(const Cell& cell, const std::function<void(FarShell&)>& work);
  void end_lost_runs();
  std::map<std::filesystem::path, Sight> look(const SessionId& session,
                                              const codex::Choices& choices);
  codex::Confinement confinement(const Terrain& terrain, const codex::Choices& choices,
                                 const std::map<std::filesystem::path, Sight>& seen) const;
  std::vector<std::filesystem::path> private_candidates() const;
  io::Command command(const Kit& kit, const HostSpec& host, bool is_codex);
  FarHome home_for(const Terrain& terrain, const std::string& name) const;

  const Settings& settings_;
  Environment environment_;
  std::string name_;
  Duration silence_;
  std::stop_token closing_;
  std::shared_ptr<Launcher> launcher_;
  Launcher::Traits traits_;
  std::string grants_name_;  ///< New for each site, so that no grant outlives its Drover.

  std::recursive_mutex mutex_;  ///< For a survey, and for the shell that stays.
  std::optional<FarShell> shell_;
  std::shared_ptr<const Terrain> terrain_;
  std::optional<Error> loss_;
  std::chrono::steady_clock::time_point lost_at_;

  std::mutex notes_mutex_;
  std::set<std::string> granted_;
  std::vector<std::string> lost_runs_;  ///< The scripts that end them.
};

}  // namespace drover::launch
