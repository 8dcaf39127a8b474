import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Certificates } from "./certificates.js";

export interface MockModel {
  baseUrl: string;
  stop(): void;
}

/** Starts `drover mock-model` on a free loopback port, outside every measured process tree. */
export async function startMockModel(drover: string, deltas: number, tls?: Certificates): Promise<MockModel> {
  const args = ["mock-model", "--listen", "127.0.0.1:0", "--deltas", String(deltas)];
  if (tls) args.push("--tls-cert", tls.chain, "--tls-key", tls.key);
  const server = spawn(drover, args, { stdio: ["ignore", "pipe", "inherit"] });
  await once(server, "spawn");

  for await (const line of createInterface({ input: server.stdout })) {
    const baseUrl = /^listening on (\S+)$/.exec(line)?.[1];
    if (baseUrl) return { baseUrl, stop: () => server.kill("SIGTERM") };
  }
  throw new Error("the mock model exited before it listened");
}
