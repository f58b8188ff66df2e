//! What is known about common commands: which run arbitrary code, which change things, and which only read.

/// Programs that run whatever their arguments say.
pub const RUNNERS: &str = "ash awk bash bun bunx busybox command dash deno doas env eval exec fish gawk java just ksh lua \
    make nice node nohup npx osascript parallel perl php pipx pnpx powershell pwsh python pypy rake Rscript ruby \
    setsid sh source ssh stdbuf su sudo time timeout tmux ts-node tsx uvx watch xargs zsh";

/// Longer beginnings after which the same is true.
pub const RUNNING_PHRASES: &str = "bash -c,sh -c,zsh -c,python -c,python -m,node -e,node -p,\
    perl -e,ruby -e,php -r,bun run,bun x,bundle exec,cargo run,conda run,deno eval,deno run,\
    docker compose exec,docker compose run,docker exec,docker run,gh alias,gh extension,git -C,\
    git -c,git bisect run,git config,git difftool,git submodule foreach,go run,kubectl exec,\
    mise exec,npm exec,npm run,npx -y,pnpm dlx,pnpm exec,podman run,poetry run,uv run,\
    uv run python,yarn dlx,yarn run";

/// Programs whose first operand names what they do.
pub const WITH_SUBCOMMANDS: &str = "apt aws az brew cargo docker dotnet gcloud gh git glab go helm kubectl npm pip pip3 pnpm \
    podman poetry ruff rustup systemctl terraform uv yarn";

/// Read-only whatever follows, so a rule may end in `*`. None has an option that writes a file or runs a program.
pub const READING: [(&str, &str); 20] = [
    ("aws", "s3 ls,sts get-caller-identity"),
    ("brew", "list,info,outdated,search"),
    ("cargo", "search,pkgid"),
    (
        "docker",
        "compose ps,compose logs,compose ls,container ls,image ls,network ls,volume ls,info,version,stats,top,history",
    ),
    (
        "gh",
        "release list,release view,repo list,run watch,search,label list,cache list",
    ),
    (
        "git",
        "check-ignore,cherry,config --list,config --get-all,count-objects,ls-tree,name-rev,remote get-url,show-ref",
    ),
    (
        "glab",
        "mr view,mr list,mr diff,issue view,issue list,ci status",
    ),
    ("go", "doc,version"),
    ("helm", "list,status,history"),
    (
        "kubectl",
        "get,describe,logs,top,explain,version,api-resources,config current-context,config get-contexts",
    ),
    ("npm", "ls,list,view,info,outdated,explain,why"),
    ("pip", "list,show,freeze,check"),
    ("pip3", "list,show,freeze,check"),
    ("pnpm", "ls,list,why,outdated"),
    ("podman", "ps,images,logs,inspect"),
    ("poetry", "show"),
    ("rustup", "show"),
    ("systemctl", "status,is-active,is-enabled,list-units"),
    ("terraform", "state list,version"),
    ("uv", "pip list,pip show"),
];
pub const READING_PROGRAMS: &str = "cksum getconf lsblk lscpu sha512sum shellcheck tokei whereis";

/// Some releases of Claude Code allow these by themselves, and others ask.
pub const SOMETIMES_BUILT_IN: &str = "gh pr view,gh pr list,gh pr diff,gh pr checks,gh pr status,\
    gh issue view,gh issue list,gh issue status,gh run list,gh run view,gh workflow list,\
    gh workflow view,gh repo view";

/// Read-only as they were typed, but not with every option, so only the exact command is offered.
pub const CHECKERS: &str = "black --check,cargo fmt --check,cargo metadata,cargo tree,eslint,\
    flake8,go list,gofmt -l,mypy,prettier --check,pyright,ruff check,ruff format --check,\
    tsc --noEmit";
pub const FIXING_OPTIONS: &str = "--fix --write -w -o --output --install --add-noqa";

pub const CHANGING_WORDS: &str = "add apply build checkout chmod chown clean commit cp create delete deploy destroy fetch \
    install kill killall ln merge mkdir mv pkill publish pull push rebase remove reset restart restore rm rmdir stop \
    switch sync tee touch uninstall update upgrade wget";
pub const PROJECT_CODE_WORDS: &str =
    "bench check clippy jest lint pytest run start test vet vitest";

pub const MCP_READING: &str =
    "describe find get info inspect list lookup read search show status view";
pub const MCP_CHANGING: &str = "and approve archive cancel clear close edit eval evaluate execute exec insert mark modify move \
    or post put replace save send set submit trigger upload upsert write credential credentials password secret secrets token";
