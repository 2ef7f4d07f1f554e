//! The commands that only look something up.

use clap::CommandFactory;

use crate::cli::args::{Cli, Engine, OutputArgs};
use crate::cli::output;
use crate::diagnose::cause::Cause;
use crate::{engine, report};

pub fn catalog(output: OutputArgs) -> anyhow::Result<()> {
    let (gpus, models) = (crate::catalog::gpus(), crate::catalog::models());
    output.print(|| report::lookups::catalog(&gpus, &models), || report::json::catalog(&gpus, &models))
}

pub fn explain(cause: Option<Cause>, engine: Option<Engine>) -> anyhow::Result<()> {
    let explanation = |cause| report::lookups::explanation(cause, engine.unwrap_or(engine::DEFAULT));
    output::text(&cause.map_or_else(report::lookups::causes, explanation))
}

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "profile", &mut script);
    output::write(&script)
}

/// One page, with a section for each command's flags.
pub fn man() -> anyhow::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    let whole = clap_mangen::Man::new(command.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_description_section(&mut page)?;
    for subcommand in command.get_subcommands() {
        let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
        page.extend(format!(".SH \"PROFILE {}\"\n{about}.\n", subcommand.get_name().to_uppercase()).bytes());
        let mut options = Vec::new();
        clap_mangen::Man::new(subcommand.clone()).render_options_section(&mut options)?;
        page.extend(String::from_utf8_lossy(&options).replace(".SH ", ".SS ").bytes());
    }
    output::write(&page)
}
