//! What a run may keep only for itself is gone afterwards, however it ends.

use nix::sys::signal::{Signal, kill};

use crate::support::runs::{guard_of, processes_of};
use crate::support::{Process, World, each_host, eventually, require};

const CLAUDE: [&str; 2] = ["--profile", "claude"];
const HOOK: &str = "~/.claude/session-env/id/sessionstart-hook-0.sh";
const PLANT: &str = "mkdir -p ~/.claude/session-env/id \
    && echo planted >~/.claude/session-env/id/sessionstart-hook-0.sh \
    && echo planted >~/.claude/shell-snapshots/mine.sh && echo planted >$TMPDIR/file";
const LISTING: &str = "find ../home ../temp | sort";

/// Gives the world entries that no run may touch, and returns its listing.
fn prepare(world: &mut World) -> String {
    let temp = world.base.join("temp");
    world.env("TMPDIR", &temp).mkdir(&temp);
    world.write("~/.claude/session-env/theirs/hook.sh", "theirs");
    world.write("~/.claude/shell-snapshots/theirs.sh", "theirs");
    world.write("~/.claude.json", "{}");
    world.bare(LISTING).stdout
}

fn start_planting(world: &World, more: &str) -> Process {
    let line = format!("{PLANT} && {more} && echo ready && read go");
    let mut run = world.sandboxed(&CLAUDE, &line).spawn();
    run.wait_for("ready");
    assert!(world.exists(HOOK));
    run
}

/// Stops both first, so that neither can clean up after the other.
fn kill_both(world: &World, mut run: Process) {
    let both = [guard_of(run.pid()).unwrap(), run.pid()];
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        both.iter().for_each(|&pid| kill(pid, signal).unwrap());
    }
    run.finish().exits(137);
    eventually("all have ended", || {
        processes_of(world).is_empty() && both.iter().all(|pid| has_ended(pid.as_raw()))
    });
}

/// A process keeps its files until its last thread has gone.
fn has_ended(pid: i32) -> bool {
    let is_zombie =
        |status: String| status.contains("State:\tZ") && status.contains("Threads:\t1\n");
    std::fs::read_to_string(format!("/proc/{pid}/status")).map_or(true, is_zombie)
}

#[test]
fn deep_long_and_closed_trees_are_removed() {
    each_host(|world| {
        let before = prepare(world);
        let program = "import os, sys\n\
            for top in sys.argv[1:]:\n  \
              os.chdir(top)\n  \
              for tree, name, depth in [('a', 'x' * 250, 20), ('z', 'd', 150)]:\n    \
                os.makedirs(tree + '/closed/inner'); os.chmod(tree + '/closed', 0)\n    \
                for _ in range(depth):\n      \
                  os.mkdir('b'); os.rename(tree, 'b/' + name); os.rename('b', tree)\n  \
              os.chmod('.', 0o500)";
        world.write("bury.py", program);
        let line = format!(
            "{PLANT} && ln -s ~/.claude $TMPDIR/link && python3 bury.py ~/.claude/session-env/id $TMPDIR"
        );
        let launch = "ulimit -n 100; permbox run --quiet --profile claude -- sh -c \"$0\"";
        let run = world.shell(launch).args(&[line]).run();
        run.succeeds().says_nothing();
        world.bare(LISTING).prints_only(&before);
    });
}

#[test]
fn the_guard_cleans_up_after_a_killed_supervisor() {
    each_host(|world| {
        prepare(world);
        let mut run = start_planting(world, "true");
        run.signal(Signal::SIGKILL);
        run.finish().exits(137);
        eventually("only the user's own entries are left", || {
            let found = world.bare("cat ~/.claude/*/*.sh; find ~/.claude ../temp -type f | wc -l");
            found.stdout == "theirs2\n"
        });
    });
}

#[test]
fn an_entry_that_keeps_changing_its_name_does_not_survive_a_kill() {
    each_host(|world| {
        prepare(world);
        let program = "import itertools, os\nos.chdir(os.environ['HOME'] + '/.claude/session-env')\n\
            name = 'id'\nfor count in itertools.count():\n  \
              os.rename(name, str(count)); name = str(count)\n  \
              if count == 50: print('moving', flush=True)";
        world.write("move.py", program);
        for _ in 0..3 {
            let line = format!("{PLANT} && python3 move.py");
            let mut run = world.sandboxed(&CLAUDE, &line).spawn();
            run.wait_for("moving").signal(Signal::SIGKILL);
            run.finish();
            eventually("the entry is gone", || {
                world.bare("ls -A ~/.claude/session-env").stdout == "theirs\n"
            });
        }
    });
}

#[test]
fn the_next_launch_cleans_up_when_both_were_killed() {
    each_host(|world| {
        let before = prepare(world);
        let run = start_planting(world, "echo '{}' >~/.claude.json.tmp.1");
        // A live run's entries are not taken for a dead one's.
        world.inside("true").succeeds();
        assert!(world.exists(HOOK));
        kill_both(world, run);
        assert!(world.exists(HOOK) && world.exists("~/.claude.json.tmp.1"));

        world.setup("git init -q ../other");
        let next = world.sandboxed(&["--quiet"], "true").cwd("../other").run();
        next.succeeds().says_nothing();
        world.bare(LISTING).prints_only(&before);
    });
}

#[test]
fn a_file_that_took_an_entrys_name_after_the_kill_is_kept() {
    each_host(|world| {
        prepare(world);
        kill_both(world, start_planting(world, "true"));
        world.setup("cd ~/.claude/shell-snapshots && echo new >next && mv next mine.sh");
        world.inside("true").succeeds();
        assert_eq!(world.read("~/.claude/shell-snapshots/mine.sh"), "new\n");
        assert!(!world.exists(HOOK));
    });
}

#[test]
fn an_entry_that_cannot_be_removed_is_emptied_named_and_tried_again() {
    each_host(|world| {
        let before = prepare(world);
        let mut run = start_planting(world, "true");
        world.setup("chmod 555 ~/.claude/session-env");
        let output = run.send("\n").finish();
        output
            .succeeds()
            .says("cannot remove")
            .says("session-env/id");
        assert!(!world.exists(HOOK) && !world.exists("~/.claude/shell-snapshots/mine.sh"));

        world.setup("chmod 755 ~/.claude/session-env");
        world.inside("true").succeeds().never_shows("cannot remove");
        world.bare(LISTING).prints_only(&before);
    });
}

#[test]
fn entries_are_removed_without_a_state_folder_too() {
    each_host(|world| {
        prepare(world);
        world.env("XDG_STATE_HOME", "/dev/null/state");
        let mut run = start_planting(world, "true");
        run.signal(Signal::SIGKILL);
        run.finish();
        eventually("the hook is gone", || !world.exists(HOOK));
    });
}

#[test]
#[ignore = "slow: needs cc"]
fn a_run_that_starts_at_the_same_tick_removes_only_its_own_temp_folder() {
    if !require("cc") {
        return;
    }
    each_host(|world| {
        let clock = "#include <time.h>\n\
            int clock_gettime(clockid_t id, struct timespec *now) { *now = (struct timespec){1}; return 0; }";
        world.write("clock.c", clock);
        world.setup("cc -shared -fPIC -o clock.so clock.c");
        let launch = |line: &str| {
            let run = "LD_PRELOAD=$PWD/clock.so exec permbox run -- sh -c \"$0\"";
            world.shell(run).args(&[line])
        };
        let mut first =
            launch("echo kept >$TMPDIR/file; echo ready; read go; cat $TMPDIR/file").spawn();
        first.wait_for("ready");
        launch("true").run().succeeds();
        first.send("\n").finish().succeeds().prints("kept");
    });
}
