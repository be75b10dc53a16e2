//! The first page of `pipe --help`, which groups the commands by what people come to do.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Measure and judge machines", &["run", "health", "spec", "probe", "list", "facts"]),
    ("Look at results", &["show", "runs", "logs", "report"]),
    ("Find a regression", &["compare", "history", "bisect"]),
    ("Write a recipe", &["new", "check", "plan", "extract"]),
    ("Repeat a run elsewhere", &["pin", "reproduce", "bundle"]),
    ("Set up and tidy", &["cache", "schema", "completions", "man"]),
];

/// Gives the program a help page with its commands under the groups' headings.
pub fn grouped(program: Command) -> Command {
    let styles = program.get_styles();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let mut page = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        let _ = write!(page, "\n{heading}{title}:{heading:#}\n");
        for command in names.iter().filter_map(|name| program.find_subcommand(name)) {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            // The rest of a command's description is on its own page.
            let first_sentence = about.split(['.', ':']).next().unwrap_or_default();
            let _ =
                writeln!(page, "  {literal}{:12}{literal:#} {first_sentence}", command.get_name());
        }
    }
    let _ = write!(page, "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    program.help_template(page)
}
