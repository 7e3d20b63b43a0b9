//! The kubelet's command line, read as its own flag parser reads it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// What follows the program's path.
pub struct Arguments(pub Vec<OsString>);

impl Arguments {
    /// The value that the kubelet would use.
    pub fn value(&self, flag: &str) -> Option<OsString> {
        Self(self.0.clone()).remove(flag).pop().filter(|value| !value.is_empty())
    }

    /// Takes out every `--a-b=x`, `--a-b x` and `--a_b=x`, and returns their values.
    pub fn remove(&mut self, flag: &str) -> Vec<OsString> {
        let mut values = Vec::new();
        let mut rest = std::mem::take(&mut self.0).into_iter().peekable();
        while let Some(argument) = rest.next_if(|argument| argument != "--") {
            let mut parts = argument.as_bytes().splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).replace('_', "-");
            if name.strip_prefix("--") != Some(flag) {
                self.0.push(argument);
                continue;
            }
            // `--flag $UNSET` leaves no value, and must not cost the kubelet the flag that follows.
            let next = || rest.next_if(|next| !is_flag(next));
            values.extend(parts.next().map(|value| OsStr::from_bytes(value).to_owned()).or_else(next));
        }
        self.0.extend(rest);
        values
    }

    /// Before the first flag, where no other can take it for its value, and after any subcommand.
    pub fn insert(&mut self, flags: impl IntoIterator<Item = OsString>) {
        let position = self.0.iter().position(|argument| is_flag(argument)).unwrap_or(self.0.len());
        self.0.splice(position..position, flags);
    }
}

fn is_flag(argument: &OsStr) -> bool {
    argument.as_bytes().starts_with(b"-")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn every_spelling_is_replaced_and_nothing_else() {
        for (line, values, left) in [
            ("--a-b=x --v 2", "x", "--ours --v 2"),
            ("--v=2 --a-b x --a_b=y=z --a_b w", "x y=z w", "--ours --v=2"),
            ("--a-b --v=2 --a-b", "", "--ours --v=2"),
            ("kubelet --a-bc=x --c=--a-b -a-b a-b", "", "kubelet --ours --a-bc=x --c=--a-b -a-b a-b"),
            ("--a-b=x -- --a-b=y", "x", "--ours -- --a-b=y"),
            ("--node-ip", "", "--ours --node-ip"),
        ] {
            let mut arguments = Arguments(words(line));
            assert_eq!(arguments.remove("a-b"), words(values), "{line}");
            arguments.insert(words("--ours"));
            assert_eq!(arguments.0, words(left), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn other_arguments_pass_byte_for_byte(bytes in prop::collection::vec(any::<Vec<u8>>(), 0..6)) {
            let given: Vec<_> = bytes.iter().map(|bytes| OsStr::from_bytes(bytes).to_owned()).collect();
            let mut arguments = Arguments([words("--hostname-override=x"), given.clone()].concat());
            prop_assert_eq!(arguments.remove("hostname-override"), words("x"));
            prop_assert_eq!(arguments.0, given);
        }
    }
}
