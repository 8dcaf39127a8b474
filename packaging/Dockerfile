# The context is a folder with Drover's tarball and Codex's, as `scripts/package` leaves it.
ARG BASE=debian:13-slim
FROM $BASE

# A base that has them all needs no network.
RUN set -eu; packages='bash ca-certificates git python3 ripgrep'; \
    if [ "$(dpkg-query --show --showformat '${db:Status-Status}\n' $packages 2>&1 | sort -u)" != installed ]; then \
      apt-get update; \
      DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages; \
      rm -rf /var/lib/apt/lists/*; \
    fi; \
    groupadd --gid 1000 drover; \
    useradd --uid 1000 --gid 1000 --home-dir /home/drover --shell /bin/bash drover; \
    install -d -o drover -g drover /workspace /home/drover /home/drover/.local /home/drover/.local/share; \
    ln -s /opt/drover-codex /home/drover/.local/share/

# Drover holds Codex's tarball to its pinned SHA-512. Both programs belong to root.
RUN --mount=type=bind,target=/context set -eu; \
    tar -x -z -f /context/drover-*.tar.gz -C /usr/local --strip-components=1 --no-same-owner --keep-directory-symlink; \
    codex=$(XDG_DATA_HOME=/opt drover install --from /context/openai-codex-*.tgz); \
    ln -s "$codex" /usr/local/bin/codex; \
    chmod -R a+rX /opt/drover-codex

ARG CODEX_VERSION=0.177.4
RUN set -eu; home=$(mktemp -d); found=$(CODEX_HOME=$home codex --version 2>/dev/null); rm -rf "$home"; \
    [ "$found" = "codex-cli $CODEX_VERSION" ] || { echo "This is $found, not $CODEX_VERSION" >&2; exit 1; }

USER 1000:1000
ENV HOME=/home/drover LANG=C.UTF-8
WORKDIR /workspace
CMD ["drover", "--help"]
