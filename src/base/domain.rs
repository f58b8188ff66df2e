//! Domain wildcards, as `WebFetch(domain:…)` rules and the host lists both spell them.

use super::text::matches_pieces;
/// Whether `name` fits `pattern`, ignoring case and a final dot.
///
/// `*` alone is every name, a leading `*.` is subdomains at any depth, and any other `*` stays
/// within one label.
pub fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim_suffix('.');
    if pattern == "*" {
        return true;
    }
    let subdomains_of = pattern.strip_prefix("*.");
    let mut labels = name.trim_suffix('.').rsplit('.');
    let mut wanted = subdomains_of.unwrap_or(pattern).rsplit('.');
    wanted.all(|wanted| labels.next().is_some_and(|label| fits(wanted, label)))
        && labels.next().is_some() == subdomains_of.is_some()
}

fn fits(pattern: &str, label: &str) -> bool {
    matches_pieces(
        pattern.to_ascii_lowercase().split('*'),
        &label.to_ascii_lowercase(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_follow_claude_code() {
        for (pattern, name, expected) in [
            ("example.test", "EXAMPLE.test.", true),
            ("example.test", "a.example.test", false),
            ("example.test", "badexample.test", false),
            ("*.example.test", "a.b.example.test", true),
            ("*.example.test", "example.test", false),
            ("*.example.test", "badexample.test", false),
            ("example.*", "example.test", true),
            ("example.*", "example.other.test", false),
            ("*example.test", "badexample.test", true),
            ("*example.test", "a.example.test", false),
            ("*", "a.example.test", true),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn labels_agree_with_a_backtracking_matcher() {
        fn slow(pattern: &[u8], label: &[u8]) -> bool {
            match pattern.split_first() {
                None => label.is_empty(),
                Some((b'*', rest)) => (0..=label.len()).any(|skip| slow(rest, &label[skip..])),
                Some((byte, rest)) => label.first() == Some(byte) && slow(rest, &label[1..]),
            }
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[char]| -> String {
            (0..random.usize(..7))
                .map(|_| letters[random.usize(..letters.len())])
                .collect()
        };
        for _ in 0..20_000 {
            let (pattern, label) = (word(&['a', 'b', '*']), word(&['a', 'b']));
            let expected = slow(pattern.as_bytes(), label.as_bytes());
            assert_eq!(fits(&pattern, &label), expected, "{pattern} on {label}");
        }
    }
}
