//! `pipe schema`, `pipe completions` and `pipe man`: files for editors, shells and `man`.

use clap::CommandFactory;

use crate::error::{Exit, Result};
use crate::render::to_stdout;

/// Print the JSON schema of a recipe. Editors use it to complete and explain the keys
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pipe schema > recipe.json      then start a recipe with the line  #:schema recipe.json"
)]
pub struct Schema {}

pub fn schema() -> Result<Exit> {
    to_stdout(|out| out.write_all(crate::recipe::schema().as_bytes())).map(|()| Exit::Ok)
}

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pipe completions bash > ~/.local/share/bash-completion/completions/pipe"
)]
pub struct Completions {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

pub fn completions(Completions { shell }: Completions) -> Result<Exit> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Arguments::command(), "pipe", &mut script);
    to_stdout(|out| out.write_all(&script)).map(|()| Exit::Ok)
}

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pipe man > ~/.local/share/man/man1/pipe.1")]
pub struct Man {}

/// One page, with a section for each command.
pub fn man() -> Result<Exit> {
    let mut command = super::Arguments::command().disable_help_subcommand(true);
    command.build();
    to_stdout(|out| {
        let page = clap_mangen::Man::new(command.clone());
        page.render_title(out)?;
        page.render_name_section(out)?;
        page.render_synopsis_section(out)?;
        write!(out, ".SH DESCRIPTION\n{}", verbatim(super::AFTER_HELP))?;
        for each in command.get_subcommands().filter(|each| !each.is_hide_set()) {
            let help = each.clone().term_width(72).render_help().to_string();
            write!(out, ".SH \"PIPE {}\"\n{}", each.get_name().to_uppercase(), verbatim(&help))?;
        }
        Ok(())
    })
    .map(|()| Exit::Ok)
}

fn verbatim(text: &str) -> String {
    let escaped = text.replace('\\', "\\e").replace('-', "\\-");
    let lines: String = escaped.lines().map(|line| format!("\\&{line}\n")).collect();
    format!(".nf\n{lines}.fi\n")
}
