use super::random_text;
use crate::base::shell::{Redirect, parse};
use crate::base::text::shell_word;

/// The commands, with `,` between words and `;` between commands.
fn split(line: &str) -> String {
    let commands = parse(line).unwrap().commands;
    commands
        .iter()
        .map(|command| command.words.join(","))
        .collect::<Vec<_>>()
        .join(";")
}

#[test]
fn every_command_of_a_compound_line_is_found() {
    for (line, expected) in [
        ("a 1 && b || c | d |& e; f & g\nh", "a,1;b;c;d;e;f;g;h"),
        (
            r#"a 'x; y' "p && \"q\"" r\ s # t; u"#,
            r#"a,x; y,p && "q",r s"#,
        ),
        (
            "a \"$(b `c`)\" <(d) ${x:-$(e)}",
            "c;b,`c`;d;e;a,$(b `c`),<(d),${x:-$(e)}",
        ),
        (
            "if a; then b; elif ! c; then d; else (e; { f; }); fi",
            "a;b;c;d;e;f",
        ),
        (
            "for x in 1 $(a); do b; done; for ((i=0; i<2; i++)); do c; done",
            "a;b;c",
        ),
        ("case $x in (p|q) a;; *) b;; esac; c", "a;b;c"),
        ("[[ x < y && $(a) ]] && b $((1 << 2))", "a;b,$((1 << 2))"),
        ("a <<'E'\nb $(c)\nE\nd <<-E\n\t$(e)\n\tE\nf", "a;d;e;f"),
        (
            "a \"$(cat <<'E'\nit's )\nE\n)\"; b",
            "cat;a,$(cat <<'E'\nit's )\nE\n);b",
        ),
        ("f() { a; }; function g { b; }; X=(1 2) c \\\n d", "a;b;c,d"),
        (r"$'\x63u\162l' x", "curl,x"),
    ] {
        assert_eq!(split(line), expected, "{line}");
    }
}

#[test]
fn assignments_redirects_and_wrappers_are_told_from_the_program() {
    let script = parse("A=1 sudo -u x timeout -k 1 5 env B=2 tool C=3 <in 2>&1 >>'o t'").unwrap();
    let command = &script.commands[0];
    assert_eq!(command.assignments, ["A=1"]);
    assert_eq!(command.unwrapped(), ["tool", "C=3"]);
    let redirect = |target: &str, writes| Redirect {
        target: target.into(),
        writes,
    };
    assert_eq!(
        command.redirects,
        [redirect("in", false), redirect("o t", true)]
    );
}

#[test]
fn unfinished_and_bottomless_lines_are_errors() {
    for line in [
        "a 'b",
        "a \"b",
        "a $(b",
        "a )",
        "a >",
        "a ${b",
        "case x",
        &"$(a ".repeat(100_000),
    ] {
        assert!(parse(line).is_err(), "{line:.20}");
    }
}

#[test]
fn any_text_parses_or_fails_and_quoted_comes_back_whole() {
    let pieces = [
        "a",
        " ",
        "\n",
        "'",
        "\"",
        "\\",
        "$",
        "(",
        ")",
        "{",
        "}",
        "`",
        "<",
        ">",
        "&",
        "|",
        ";",
        "#",
        "=",
        "ñ",
        "1",
        "case ",
        " in ",
        "esac",
        "for ",
        "do ",
        "[[ ",
        " ]]",
        "function ",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let text = random_text(&mut random, &pieces, 12);
        let _ = parse(&text);
        let line = format!("tool {}", shell_word(&text));
        assert_eq!(
            parse(&line).unwrap().commands[0].words,
            ["tool", &text],
            "{line}"
        );
    }
}
