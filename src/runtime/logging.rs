//! The log, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::flags::Format;

/// Installers pass `--v=1` or `--v=2`, and expect a quiet log from it.
pub fn start(verbosity: u8, format: Format) {
    let ours = match verbosity {
        0..=3 => LevelFilter::INFO,
        4..=5 => LevelFilter::DEBUG,
        6.. => LevelFilter::TRACE,
    };
    // Below warnings, libraries log headers and bodies, which hold secrets.
    let libraries = if verbosity >= 4 { LevelFilter::WARN } else { LevelFilter::OFF };
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), ours).with_default(libraries);
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();
}
