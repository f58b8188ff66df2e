FROM rust:1.100-bookworm AS build
COPY Cargo.toml Cargo.lock /source/
COPY profiles /source/profiles
COPY src /source/src
RUN cargo install --locked --path /source --root /usr/local

FROM node:26-bookworm
RUN npm install --global @anthropic-ai/claude-code
COPY --from=build /usr/local/bin/permbox /usr/local/bin/permbox
# An editor's terminals are started beside the entrypoint, not below it.
RUN echo "alias claude='permbox run -- claude'" >>/etc/bash.bashrc \
    && install --directory --owner node --group node /workspace
WORKDIR /workspace
ENTRYPOINT ["permbox", "run", "--user", "node", "--"]
CMD ["sleep", "infinity"]
