import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Paths of PEM files. */
export interface Certificates {
  chain: string;
  key: string;
  /** The system's roots and the private one, so that loading it costs what it does against a public endpoint. */
  trustBundle: string;
}

const systemBundles = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** Makes a private root and, signed by it, a server certificate for loopback. */
export function makeCertificates(dir: string): Certificates {
  const systemBundle = systemBundles.find((path) => existsSync(path));
  if (!systemBundle) throw new Error(`no system CA bundle in ${systemBundles.join(", ")}`);

  const issue = (name: string, extensions: string[], signer: string[] = []): string => {
    const certificate = join(dir, `${name}.pem`);
    const args = [
      ["req", "-x509", "-config", "/dev/null", "-days", "2", "-subj", `/CN=Drover benchmark ${name}`],
      ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"],
      ["-keyout", `${name}.key`, "-out", certificate],
      ...extensions.map((extension) => ["-addext", extension]),
      signer,
    ];
    execFileSync("openssl", args.flat(), { cwd: dir, stdio: "pipe" });
    return certificate;
  };
  const concatenate = (name: string, parts: string[]): string => {
    const path = join(dir, name);
    writeFileSync(path, parts.map((part) => `${readFileSync(part, "utf8").trimEnd()}\n`).join(""));
    return path;
  };

  const root = issue("root", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]);
  const leaf = issue(
    "leaf",
    ["basicConstraints=critical,CA:FALSE", "extendedKeyUsage=serverAuth", "subjectAltName=IP:127.0.0.1,DNS:localhost"],
    ["-CA", root, "-CAkey", "root.key"],
  );
  return {
    chain: concatenate("chain.pem", [leaf, root]),
    key: join(dir, "leaf.key"),
    trustBundle: concatenate("trust.pem", [systemBundle, root]),
  };
}
