import { writeFileSync } from "node:fs";
import { join } from "node:path";

/** Configures a peer's CODEX_HOME: the mock model, and none of the background work that a batch can do without. */
export function configureCodexHome(home: string, baseUrl: string): void {
  writeFileSync(
    join(home, "config.toml"),
    `model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "${baseUrl}"
env_key = "OPENAI_API_KEY"

[features]
api_key_model_discovery = false
apps = false
goals = false
plugins = false
shell_snapshot = false

[analytics]
enabled = false
`,
  );
}
