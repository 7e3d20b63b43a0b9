//! The syntax of cloud.conf: the INI dialect of Go's gcfg package.
//!
//! Any line may hold a secret, so errors describe a line and never quote it.

use std::str::Chars;

const BLANKS: [char; 2] = [' ', '\t'];
const COMMENT: [char; 2] = ['#', ';'];

pub struct Section {
    pub name: String,
    pub subsection: Option<String>,
    pub line: usize,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub key: String,
    /// Absent for a bare key, one with no `=`.
    pub value: Option<Value>,
    pub line: usize,
}

#[derive(Default)]
pub struct Value {
    pub text: String,
    /// A `#` or `;` ended the value where its author may not have meant a comment.
    pub cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error(
        "a section header is `[Name]` or `[Name \"subsection\"]`, alone on a line that ends in LF or CRLF"
    )]
    Header,
    #[error(
        "this line comes before any section: start the file with `[Global]`, and do not encode it as base64"
    )]
    NoSection,
    #[error("expected `key = value`, `[Section]`, or a comment that starts with `#`")]
    NotAnEntry,
    #[error("expected `key = value`, not `key: value`; a clouds.yaml is named by `clouds-file`")]
    Colon,
    #[error(
        "this is a line of an openrc file, which is sourced in a shell in place of giving --cloud-config"
    )]
    Export,
    #[error("a double quote is not closed; write `\\\"` for one that is part of the value")]
    OpenQuote,
    #[error("a backslash that is part of a value is written `\\\\`, inside double quotes")]
    Backslash,
    #[error("this line has a character that cannot be seen, such as a no-break space: retype it, in UTF-8")]
    Invisible,
}

/// Reads every line that can be read, and returns the errors of the others with their numbers.
pub fn parse(text: &str) -> (Vec<Section>, Vec<(usize, SyntaxError)>) {
    let text = text.replace('\r', "");
    let mut lines = (1..).zip(text.split('\n'));
    let (mut sections, mut errors) = (Vec::<Section>::new(), Vec::new());
    while let Some((line, content)) = lines.next() {
        let content = content.trim_start_matches(BLANKS);
        if is_blank(content) {
            continue;
        }
        let outcome = if let Some(rest) = content.strip_prefix('[') {
            let header = header(rest);
            // A broken header still opens a section, or its keys would join the one before.
            let (name, subsection) = header.clone().unwrap_or_default();
            sections.push(Section { name, subsection, line, entries: Vec::new() });
            header.map(drop).ok_or(SyntaxError::Header)
        } else {
            entry(content, &mut lines.by_ref().map(|(_, next)| next)).and_then(|(key, value)| {
                let section = sections.last_mut().ok_or(SyntaxError::NoSection)?;
                section.entries.push(Entry { key, value, line });
                Ok(())
            })
        };
        if let Err(error) = outcome {
            let invisible = content.contains(is_invisible);
            errors.push((line, if invisible { SyntaxError::Invisible } else { error }));
        }
    }
    (sections, errors)
}

pub fn is_invisible(c: char) -> bool {
    !BLANKS.contains(&c) && (c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}'))
}

fn is_blank(rest: &str) -> bool {
    let rest = rest.trim_start_matches(BLANKS);
    rest.is_empty() || rest.starts_with(COMMENT)
}

/// Splits off a leading name, and the blanks around it.
fn name(text: &str) -> Option<(String, &str)> {
    let text = text.trim_start_matches(BLANKS);
    let end = text.find(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    name.starts_with(char::is_alphabetic).then(|| (name.to_owned(), rest.trim_start_matches(BLANKS)))
}

fn header(text: &str) -> Option<(String, Option<String>)> {
    let (name, mut rest) = name(text)?;
    let mut subsection = None;
    if let Some(inside) = rest.strip_prefix('"') {
        let mut chars = inside.chars();
        subsection = Some(quoted(&mut chars).ok().filter(|text| !text.is_empty())?);
        rest = chars.as_str().trim_start_matches(BLANKS);
    }
    is_blank(rest.strip_prefix(']')?).then_some((name, subsection))
}

fn entry<'a>(
    text: &'a str,
    following: &mut impl Iterator<Item = &'a str>,
) -> Result<(String, Option<Value>), SyntaxError> {
    let (key, rest) = name(text).ok_or(SyntaxError::NotAnEntry)?;
    match rest.strip_prefix('=') {
        Some(rest) => Ok((key, Some(value(rest, following)?))),
        None if is_blank(rest) => Ok((key, None)),
        None if rest.starts_with(':') => Err(SyntaxError::Colon),
        None if key == "export" => Err(SyntaxError::Export),
        None => Err(SyntaxError::NotAnEntry),
    }
}

fn value<'a>(text: &'a str, following: &mut impl Iterator<Item = &'a str>) -> Result<Value, SyntaxError> {
    let mut chars = text.trim_start_matches(BLANKS).chars();
    let mut value = Value::default();
    let mut length_without_blanks = 0;
    let mut ends_in_quote = false;
    while let Some(c) = chars.next() {
        match c {
            '#' | ';' => {
                value.cut = !ends_in_quote;
                break;
            }
            '"' => value.text.push_str(&quoted(&mut chars)?),
            '\\' => match chars.next() {
                Some('"') => value.text.push('"'),
                Some(_) => return Err(SyntaxError::Backslash),
                None => chars = following.next().ok_or(SyntaxError::Backslash)?.chars(),
            },
            other => value.text.push(other),
        }
        if !BLANKS.contains(&c) {
            length_without_blanks = value.text.len();
            ends_in_quote = c == '"';
        }
    }
    value.text.truncate(length_without_blanks);
    Ok(value)
}

/// Reads up to and including the closing quote.
fn quoted(chars: &mut Chars<'_>) -> Result<String, SyntaxError> {
    let mut text = String::new();
    loop {
        text.push(match chars.next().ok_or(SyntaxError::OpenQuote)? {
            '"' => return Ok(text),
            '\\' => match chars.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                Some(literal @ ('\\' | '"')) => literal,
                _ => return Err(SyntaxError::Backslash),
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(line: &str) -> Result<Value, SyntaxError> {
        let (mut sections, errors) = parse(&format!("[Global]\n{line}"));
        match errors.first() {
            Some(&(_, error)) => Err(error),
            None => Ok(sections.remove(0).entries.remove(0).value.unwrap()),
        }
    }

    #[test]
    fn values_follow_the_dialect() {
        for (line, text, cut) in [
            ("k=v", "v", false),
            ("\tk  =  a  b \t\r\n", "a  b", false),
            ("k = a=b", "a=b", false),
            ("k =", "", false),
            ("k = pass#word", "pass", true),
            ("k = pass ;word", "pass", true),
            ("k = #word", "", true),
            (r#"k = "pass#word" # why"#, "pass#word", false),
            (r#"k = a" b "c"#, "a b c", false),
            (r#"k = " a ""#, " a ", false),
            ("k = 'single'", "'single'", false),
            (r#"k = "\\ \" \n \t""#, "\\ \" \n \t", false),
            (r#"k = a\"b"#, "a\"b", false),
            ("k = a \\\r\n b", "a  b", false),
        ] {
            let value = read(line).unwrap();
            assert_eq!((value.text.as_str(), value.cut), (text, cut), "{line}");
        }
    }

    #[test]
    fn each_mistake_has_its_own_error() {
        for (line, error) in [
            (r"k = a\b", SyntaxError::Backslash),
            (r#"k = "a\b""#, SyntaxError::Backslash),
            ("k = \"a\nb\"", SyntaxError::OpenQuote),
            ("k: v", SyntaxError::Colon),
            ("export k=v", SyntaxError::Export),
            ("two words=v", SyntaxError::NotAnEntry),
            ("k\u{a0}= v", SyntaxError::Invisible),
            ("[Global] k=v", SyntaxError::Header),
            ("[Class \"\"]", SyntaxError::Header),
        ] {
            assert_eq!(read(line).err(), Some(error), "{line}");
        }
    }

    #[test]
    fn reading_goes_on_after_an_error_and_counts_continued_lines() {
        let (sections, errors) = parse("early=1\n[A \"x\\\"y\"] ; note\nk=a\\\nb\n???\nbare\n");
        assert_eq!(errors, [(1, SyntaxError::NoSection), (5, SyntaxError::NotAnEntry)]);
        assert_eq!(sections[0].subsection.as_deref(), Some("x\"y"));
        let entries: Vec<_> =
            sections[0].entries.iter().map(|e| (e.key.as_str(), e.line, e.value.is_some())).collect();
        assert_eq!(entries, [("k", 3, true), ("bare", 6, false)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_read_or_refused_by_line(text in r#"([\[\]"\\=#;: \t\r\nab]|(?s:.)){0,80}"#) {
            let (_, errors) = parse(&text);
            let lines = text.split('\n').count();
            prop_assert!(errors.iter().all(|(line, _)| (1..=lines).contains(line)));
        }

        /// The dialect has no way to write a carriage return.
        #[test]
        fn any_value_round_trips(text in r#"(["\\=#; \t\n]|[^\r]){0,40}"#) {
            let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let value = read(&format!("password = \"{escaped}\" # comment")).unwrap();
            prop_assert_eq!((value.text, value.cut), (text, false));
        }
    }
}
