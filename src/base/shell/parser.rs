//! Bash's grammar, as far as it decides where commands and words begin and end. Nothing is expanded.

use anyhow::{Result, bail, ensure};

use super::{Command, Redirect, Script};

const MAX_NESTING: usize = 64;

/// Reserved words after which a command, or nothing, follows.
const KEYWORDS: [&str; 13] = [
    "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!", "coproc",
];

/// Longest first.
const REDIRECTIONS: [&str; 12] = [
    "<<<", "<<-", "&>>", "<<", "<>", "<&", ">>", ">|", ">&", "&>", "<", ">",
];

pub fn parse(line: &str) -> Result<Script<'_>> {
    let mut parser = Parser {
        rest: line,
        script: Script::default(),
        here_documents: Vec::new(),
        depth: 0,
    };
    parser.list(false)?;
    Ok(parser.script)
}

struct Parser<'a> {
    rest: &'a str,
    script: Script<'a>,
    /// Those whose bodies start after the current line.
    here_documents: Vec<HereDocument>,
    depth: usize,
}

struct HereDocument {
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn next_char(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    /// What has been consumed since `rest` was `start`.
    fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }

    fn nested(&mut self, inner: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        ensure!(
            self.depth < MAX_NESTING,
            "the command is nested more than {MAX_NESTING} deep"
        );
        self.depth += 1;
        inner(self)?;
        self.depth -= 1;
        Ok(())
    }

    /// Runs `inner` on other text, such as the inside of backquotes.
    fn within(&mut self, text: &'a str, inner: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let after = std::mem::replace(&mut self.rest, text);
        self.nested(inner)?;
        self.rest = after;
        Ok(())
    }

    /// Skips blanks, continued lines and a comment.
    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\r") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
        }
    }

    fn at_word(&self) -> bool {
        self.at_process_substitution()
            || self
                .rest
                .chars()
                .next()
                .is_some_and(|next| !ends_word(next))
    }

    fn at_process_substitution(&self) -> bool {
        self.rest.starts_with("<(") || self.rest.starts_with(">(")
    }

    /// Commands and their separators, up to the end or, if `in_parentheses`, through the closing one.
    fn list(&mut self, in_parentheses: bool) -> Result<()> {
        let mut open_cases = 0;
        let mut wants_pattern = false;
        loop {
            self.skip_blanks();
            if self.rest.is_empty() {
                ensure!(!in_parentheses, "a `(` is never closed");
                return Ok(());
            } else if self.eat("\n") {
                self.here_document_bodies()?;
            } else if open_cases > 0 && self.eat_keyword("esac") {
                (open_cases, wants_pattern) = (open_cases - 1, false);
            } else if wants_pattern {
                self.skip_words(")", &["(", "|"])?;
                wants_pattern = false;
            } else if self.eat(")") {
                ensure!(in_parentheses, "a `)` closes nothing");
                return Ok(());
            } else if self.eat(";;&") || self.eat(";;") || self.eat(";&") {
                wants_pattern = open_cases > 0;
            } else if self.eat_keyword("case") {
                self.skip_words("in", &["\n"])?;
                (open_cases, wants_pattern) = (open_cases + 1, true);
            } else if !["&&", "||", "|&", "|", ";"]
                .iter()
                .any(|separator| self.eat(separator))
            {
                self.command()?;
            }
        }
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        let stands_alone = |after: &str| after.chars().next().is_none_or(ends_word);
        self.rest.strip_prefix(keyword).is_some_and(stands_alone) && self.eat(keyword)
    }

    /// Words that are no command, and `operators` between them, through `end`.
    fn skip_words(&mut self, end: &str, operators: &[&str]) -> Result<()> {
        self.script.intricate = true;
        loop {
            self.skip_blanks();
            if end == ")" && self.eat(end) || self.eat_keyword(end) {
                return Ok(());
            } else if self.at_word() {
                self.word()?;
            } else if !operators.iter().any(|operator| self.eat(operator)) {
                bail!("`{end}` is missing");
            }
        }
    }

    fn command(&mut self) -> Result<()> {
        let is_background = !self.rest.starts_with("&>") && self.eat("&");
        if is_background || KEYWORDS.iter().any(|keyword| self.eat_keyword(keyword)) {
            self.script.intricate = true;
            Ok(())
        } else if self.eat("(") {
            self.parenthesised()
        } else if self.eat_keyword("[[") {
            self.skip_words("]]", &["&", "|", "<", ">", "(", ")", "\n"])
        } else if self.eat_keyword("for") || self.eat_keyword("select") {
            self.skip_blanks();
            if self.eat("(") {
                return self.parenthesised();
            }
            self.skip_words("do", &[";", "\n"])
        } else if self.eat_keyword("function") {
            self.skip_blanks();
            self.word().map(drop)
        } else {
            self.simple_command()
        }
    }

    /// What follows `(`: commands, or after a second `(` perhaps arithmetic.
    fn parenthesised(&mut self) -> Result<()> {
        self.script.intricate = true;
        match self.rest.strip_prefix('(').and_then(split_arithmetic) {
            Some((expression, after)) => {
                self.rest = after;
                self.within(expression, Self::expansions)
            }
            None => self.nested(|parser| parser.list(true)),
        }
    }

    fn simple_command(&mut self) -> Result<()> {
        let mut command = Command::default();
        loop {
            self.skip_blanks();
            if self.redirection(&mut command)? {
                continue;
            }
            if !self.at_word() {
                break;
            }
            let start = self.rest;
            let word = self.word()?;
            let assigns = is_assignment(self.since(start));
            if assigns && self.eat("(") {
                self.skip_words(")", &["\n"])?;
            }
            if assigns && command.words.is_empty() {
                command.assignments.push(self.since(start));
            } else {
                command.words.push(word);
                command.written.push(self.since(start));
            }
        }
        let names_function = command.words.len() == 1 && self.rest.starts_with("()");
        if !names_function && command != Command::default() {
            self.script.commands.push(command);
        }
        Ok(())
    }

    fn redirection(&mut self, command: &mut Command) -> Result<bool> {
        let after_number = self
            .rest
            .trim_start_matches(|digit: char| digit.is_ascii_digit());
        if !after_number.starts_with(['<', '>', '&']) || self.at_process_substitution() {
            return Ok(false);
        }
        let Some(&operator) = REDIRECTIONS
            .iter()
            .find(|operator| after_number.starts_with(**operator))
        else {
            return Ok(false);
        };
        self.rest = &after_number[operator.len()..];
        self.skip_blanks();
        ensure!(self.at_word(), "nothing follows `{operator}`");
        let start = self.rest;
        let target = self.word()?;
        let is_descriptor = target
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'-');
        match operator {
            "<<" | "<<-" => self.here_documents.push(HereDocument {
                expands: target == self.since(start),
                strips_tabs: operator == "<<-",
                delimiter: target,
            }),
            "<<<" => {}
            "<&" | ">&" if is_descriptor => {}
            _ => command.redirects.push(Redirect {
                target,
                writes: operator.contains('>'),
            }),
        }
        Ok(true)
    }

    fn here_document_bodies(&mut self) -> Result<()> {
        for document in std::mem::take(&mut self.here_documents) {
            let start = self.rest;
            let mut body = "";
            for line in start.split_inclusive('\n') {
                self.rest = &self.rest[line.len()..];
                let line = if document.strips_tabs {
                    line.trim_start_matches('\t')
                } else {
                    line
                };
                if line.trim_end_matches('\n') == document.delimiter {
                    break;
                }
                body = self.since(start);
            }
            if document.expands {
                self.within(body, Self::expansions)?;
            }
        }
        Ok(())
    }

    /// Finds the substitutions in text that is otherwise data.
    fn expansions(&mut self) -> Result<()> {
        while !self.rest.is_empty() {
            if !self.expansion()? {
                self.eat("\\");
                self.next_char();
            }
        }
        Ok(())
    }

    /// One word, without its quotes.
    fn word(&mut self) -> Result<String> {
        let mut word = String::new();
        while self.at_word() {
            let start = self.rest;
            if self.eat("<(") || self.eat(">(") {
                self.parenthesised()?;
                word.push_str(self.since(start));
            } else if self.expansion()? {
                word.push_str(self.since(start));
            } else if self.eat("'") {
                word.push_str(self.through('\'', false)?);
            } else if self.eat("$'") {
                word.push_str(&decode_escapes(self.through('\'', true)?));
            } else if self.eat("\"") || self.eat("$\"") {
                self.double_quoted(&mut word)?;
            } else if !self.eat("\\\n") {
                self.eat("\\");
                word.extend(self.next_char());
                let plain = self
                    .rest
                    .find(|next| ends_word(next) || "$`'\"\\".contains(next));
                let (plain, rest) = self.rest.split_at(plain.unwrap_or(self.rest.len()));
                word.push_str(plain);
                self.rest = rest;
            }
        }
        Ok(word)
    }

    fn double_quoted(&mut self, word: &mut String) -> Result<()> {
        loop {
            let start = self.rest;
            if self.expansion()? {
                word.push_str(self.since(start));
                continue;
            }
            match self.next_char() {
                None => bail!("a `\"` is never closed"),
                Some('"') => return Ok(()),
                Some('\\') if self.eat("\n") => {}
                Some('\\') if self.rest.starts_with(['$', '`', '"', '\\']) => {
                    word.extend(self.next_char())
                }
                Some(other) => word.push(other),
            }
        }
    }

    /// The text up to `quote`, which is consumed too.
    fn through(&mut self, quote: char, with_escapes: bool) -> Result<&'a str> {
        let start = self.rest;
        loop {
            let inside = self.since(start);
            match self.next_char() {
                None => bail!("a {quote} is never closed"),
                Some('\\') if with_escapes => _ = self.next_char(),
                Some(next) if next == quote => return Ok(inside),
                Some(_) => {}
            }
        }
    }

    /// Consumes `$(…)`, `${…}` or backquotes, if one comes next, and collects the commands in it.
    fn expansion(&mut self) -> Result<bool> {
        if self.eat("$(") {
            self.parenthesised()?;
        } else if self.eat("${") {
            self.nested(Self::parameter)?;
        } else if self.eat("`") {
            self.script.intricate = true;
            let inside = self.through('`', true)?;
            self.within(inside, |parser| parser.list(false))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn parameter(&mut self) -> Result<()> {
        while !self.eat("}") {
            if self.eat("\"") {
                self.double_quoted(&mut String::new())?;
            } else if !self.expansion()? {
                self.eat("\\");
                ensure!(self.next_char().is_some(), "a `${{` is never closed");
            }
        }
        Ok(())
    }
}

fn ends_word(character: char) -> bool {
    matches!(
        character,
        ' ' | '\t' | '\r' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>'
    )
}

fn is_assignment(word: &str) -> bool {
    let after_name =
        word.trim_start_matches(|next: char| next.is_ascii_alphanumeric() || next == '_');
    word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && (after_name.starts_with('=') || after_name.starts_with("+="))
}

/// Splits the text after `((` at the matching `))`. `None` if the two close apart, as nested subshells do.
fn split_arithmetic(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    })?;
    Some((&text[..end], text[end..].strip_prefix("))")?))
}

/// The escapes of `$'…'`.
fn decode_escapes(mut rest: &str) -> String {
    let mut text = String::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        text.push_str(plain);
        let (digits, radix, most) = escape
            .strip_prefix('x')
            .map_or((escape, 8, 3), |digits| (digits, 16, 2));
        let length = digits
            .chars()
            .take(most)
            .take_while(|digit| digit.is_digit(radix))
            .count();
        if let Ok(byte) = u8::from_str_radix(&digits[..length], radix) {
            text.push(byte.into());
            rest = &digits[length..];
            continue;
        }
        let mut characters = escape.chars();
        text.extend(characters.next().map(|letter| match letter {
            'n' => '\n',
            't' => '\t',
            'r' => '\r',
            other => other,
        }));
        rest = characters.as_str();
    }
    text + rest
}
