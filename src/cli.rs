//! Which command was asked for.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{FromArgMatches, Subcommand};

use crate::config::Report;
use crate::config::flags::Flags;
use crate::{check, host};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show what the controller would do with these flags, and why. Writes nothing
    Check(check::Options),
    #[command(flatten)]
    OnNode(host::Command),
}

/// `arguments` includes the program's name. With no command, the controllers are to run.
pub fn read(
    arguments: impl IntoIterator<Item = OsString>,
    report: &mut Report,
) -> Result<(Flags, Option<Command>), clap::Error> {
    let arguments = as_go_reads_them(arguments);
    let mut definition = definition();
    if arguments.get(1).and_then(|first| first.to_str()).is_some_and(host::Command::has_subcommand) {
        // The controller's flags mean nothing on a node.
        definition = definition.mut_args(|arg| {
            let is_about_logs = matches!(arg.get_long(), Some("v" | "logging-format"));
            arg.global(is_about_logs)
        });
    }
    let matches = definition.try_get_matches_from(arguments).map_err(about_switches)?;
    let command = matches.subcommand().map(|_| Command::from_arg_matches(&matches)).transpose()?;
    Ok((Flags::read(&matches, report)?, command))
}

pub fn definition() -> clap::Command {
    let about = env!("CARGO_PKG_DESCRIPTION");
    Command::augment_subcommands(Flags::definition()).about(about)
}

/// Go reads `--leader-elect false` as true, and then refuses the word, as clap does.
fn about_switches(error: clap::Error) -> clap::Error {
    match error.get(ContextKind::InvalidSubcommand) {
        Some(ContextValue::String(word)) if matches!(&**word, "true" | "false") => clap::Error::raw(
            ErrorKind::InvalidValue,
            format!("a switch takes its value after `=`, not after a space: write --FLAG={word}\n"),
        ),
        _ => error,
    }
}

/// Drops the path that manifests give as first argument, and reads `--a_b` as `--a-b`.
fn as_go_reads_them(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.into_iter().collect();
    let is_our_path = |first: &OsString| {
        Path::new(first).ends_with(crate::NAME) && !first.as_encoded_bytes().starts_with(b"-")
    };
    if arguments.get(1).is_some_and(is_our_path) {
        arguments.remove(1);
    }
    let end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    let the_kubelets = arguments.split_off(end);
    let mut follows_a_flag = false;
    arguments.retain_mut(|argument| {
        let keep = follows_a_flag || !argument.is_empty();
        follows_a_flag = false;
        if let Some(flag) = argument.to_str().filter(|text| text.starts_with("--")) {
            let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
            follows_a_flag = value.is_empty();
            *argument = format!("{}{value}", name.replace('_', "-")).into();
        }
        keep
    });
    arguments.extend(the_kubelets);
    arguments
}
