//! Keeps text from users and from the sandbox inert when it is shown.

use std::borrow::Cow;
use std::io::Write;

/// Spells out control and direction characters, which a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(steers_terminal) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Quotes one word for a command that the user is invited to paste into a shell.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@%+,=".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return Cow::Borrowed(word);
    }
    Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
}

/// Tells the user something on stderr. A closed stderr is no reason to fail.
pub fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let text = format!("permbox: {}\n", lines.join("\n"));
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// How many items of one kind the notes list.
pub const MAX_LISTED: usize = 10;

pub fn note(heading: &str, mut items: impl Iterator<Item = String>) -> Option<String> {
    let mut listed: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    listed.extend(items.next().map(|_| "and more".to_owned()));
    let text = printable(&listed.join(", ")).into_owned();
    (!text.is_empty()).then(|| format!("{heading}: {text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nñ\u{202e}"), r"a\u{1b}[2J\nñ\u{202e}");
    }

    #[test]
    fn only_words_that_need_it_are_quoted() {
        assert_eq!(shell_word("a/b.c:1"), "a/b.c:1");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
