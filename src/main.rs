use std::error::Error;
use std::io::Write;
use std::process::ExitCode;

use openstack_cloud_controller_manager::cli::{self, Command};
use openstack_cloud_controller_manager::config::flags::Flags;
use openstack_cloud_controller_manager::config::{Environment, Report};
use openstack_cloud_controller_manager::runtime::logging;
use openstack_cloud_controller_manager::{app, check, host};

// The work is mostly waiting, and each further thread has its own pool of memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut report = Report::default();
    let (flags, command) = cli::read(std::env::args_os(), &mut report).unwrap_or_else(|error| error.exit());
    logging::start(flags.verbosity, flags.logging_format);
    match Box::pin(run(&flags, command, report)).await {
        Ok(code) => code,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: &Flags, command: Option<Command>, report: Report) -> Result<ExitCode, Box<dyn Error>> {
    let environment = Environment::of_process();
    match command {
        None => Box::pin(app::run(flags, &environment, report)).await?,
        Some(Command::OnNode(command)) => writeln!(std::io::stdout(), "{}", host::run(command).await?)?,
        Some(Command::Check(options)) => {
            let findings = Box::pin(check::run(flags, &options, &environment, report)).await;
            write!(std::io::stdout(), "{}", findings.render(&options))?;
            return Ok(if findings.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
    }
    Ok(ExitCode::SUCCESS)
}
