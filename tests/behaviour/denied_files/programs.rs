//! Rules on whole programs, and on their arguments.

use crate::support::each_host;

#[test]
fn a_denied_program_does_not_run_by_any_route() {
    each_host(|world| {
        world.deny(&["Bash(curl *)"]);
        let routes = [
            "{} --version",
            "/usr/bin/{} --version",
            "sh -c 'env {} --version'",
            "python3 -c 'import os; os.execv(\"/usr/bin/{}\", [\"other\", \"--version\"])'",
            "python3 -c 'import os; os.execve(os.open(\"/usr/bin/{}\", os.O_PATH), [\"other\", \"--version\"], dict())'",
            "ln -sf /usr/bin/{} link && ./link --version",
            "cp /usr/bin/{} copy && ./copy --version",
            "/lib*/ld-linux-*.so.? /usr/bin/{} --version",
        ];
        for route in routes {
            world
                .bare(&route.replace("{}", "curl"))
                .succeeds()
                .prints("libcurl");
            world
                .inside(&route.replace("{}", "curl"))
                .is_refused()
                .never_shows("libcurl");
            world
                .inside(&route.replace("{}", "sed"))
                .succeeds()
                .prints("GNU");
        }
        world
            .permbox(&["run", "--", "sh", "-c", "exec curl"])
            .exits(126);
    });
}

#[test]
fn a_multi_call_binary_is_judged_by_the_name_it_runs_under() {
    each_host(|world| {
        world.deny(&["Bash(wget *)"]).setup("cp /bin/echo ../bin/toolbox && ln -s toolbox ../bin/wget && ln -s toolbox ../bin/greet");
        world.inside("greet hello").succeeds().prints("hello");
        world.inside("wget hello").is_refused();
        world
            .inside("bash -c 'exec -a wget greet hello'")
            .is_refused();
    });
}

#[test]
fn an_argument_rule_sees_the_real_arguments() {
    each_host(|world| {
        world
            .deny(&["Bash(git push *)"])
            .setup("git init -q --bare remote.git && git remote add origin remote.git");
        world.script("publish", "#!/bin/sh\ngit push origin main\n");
        world
            .inside("git -C . status && git log --grep push")
            .succeeds();
        for line in [
            "git push origin main",
            "git -C . push origin main",
            "./publish",
        ] {
            world.inside(line).is_refused();
        }
        world.bare("./publish").succeeds();
    });
}

#[test]
fn a_denied_program_is_no_interpreter_and_has_no_other_name() {
    each_host(|world| {
        world.deny(&["Read(./tool)", "Bash(curl *)"]);
        world.setup("cp /bin/echo tool && cp /bin/echo free && ln tool linked");
        for (script, interpreter) in [
            ("a", "./free"),
            ("b", "./tool"),
            ("c", "/usr/bin/curl -V"),
            ("d", "./b"),
        ] {
            world.script(script, &format!("#! {interpreter}\n"));
        }
        world.inside("./a").succeeds().prints("./a");
        for program in ["./b", "./c", "./d", "./linked"] {
            world.bare(program).succeeds();
            world.inside(program).exits(126);
        }
    });
}

#[test]
fn a_program_that_cannot_be_read_is_refused_with_its_reason() {
    each_host(|world| {
        world.setup("cp /bin/true closed && chmod 111 closed && ./closed");
        world.inside("./closed").exits(126).says("must be readable");
    });
}
