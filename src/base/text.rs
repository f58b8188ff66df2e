//! Keeps text from users and from the sandbox inert when it is shown.

use std::borrow::Cow;
use std::io::Write;

use memchr::memmem;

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

/// Whether `text` is `pieces` in order with anything between them.
pub fn matches_pieces<'a>(
    mut pieces: impl DoubleEndedIterator<Item = &'a str>,
    text: &str,
) -> bool {
    let Some(rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = pieces.next_back() else {
        return rest.is_empty();
    };
    let after = |rest: &str, piece: &str| {
        memmem::find(rest.as_bytes(), piece.as_bytes()).map(|start| start + piece.len())
    };
    rest.strip_suffix(last)
        .and_then(|middle| {
            pieces.try_fold(middle, |rest, piece| Some(&rest[after(rest, piece)?..]))
        })
        .is_some()
}

/// Whether `word` is one of the space-separated words of `list`.
pub fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// A camelCase or kebab-case name in snake_case. An acronym is one word, as in `getAPIToken` and `allURLs`.
pub fn snake_case(name: &str) -> String {
    let (mut snake, mut previous) = (String::new(), ' ');
    for (index, character) in name.char_indices() {
        let lower = name[index..]
            .chars()
            .skip(1)
            .take_while(char::is_ascii_lowercase);
        let starts_word = !previous.is_ascii_uppercase() || lower.take(2).count() == 2;
        snake.extend((character.is_ascii_uppercase() && starts_word).then_some('_'));
        snake.push(character.to_ascii_lowercase());
        previous = character;
    }
    snake.replace('-', "_")
}

/// Splits what follows a URL's `://` into its `user:password`, its `host:port` and the rest.
pub fn split_url(text: &str) -> (Option<&str>, &str, &str) {
    // Browsers and Node end the authority at a backslash too.
    let (authority, rest) = text.split_at(text.find(['/', '?', '#', '\\']).unwrap_or(text.len()));
    let (login, host) = authority.rsplit_once('@').unzip();
    (login, host.unwrap_or(authority), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acronym_is_one_word() {
        assert_eq!(snake_case("getAPIToken"), "get_api_token");
        assert_eq!(snake_case("list-allURLs"), "list_all_urls");
    }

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
