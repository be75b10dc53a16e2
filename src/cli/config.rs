//! A site's settings: profiles of flags for `pipe run`, mirrors, and libraries of recipes.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};
use indexmap::IndexMap;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::app::request::fetch_library;
use crate::error::{Error, Place, Result};
use crate::model::Options;
use crate::recipe::libraries::SiteLibrary;
use crate::render::progress::Progress;
use crate::store::redirects::Redirects;
use crate::template::shell;
use crate::{files, recipe};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    profile: IndexMap<String, IndexMap<Spanned<String>, Value>>,
    mirror: IndexMap<Spanned<String>, String>,
    library: IndexMap<Spanned<String>, Value>,
}

/// A library that lies in a git repository.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a folder, or { clone = URL, checkout = REVISION }")]
struct Repository {
    clone: String,
    checkout: Option<String>,
}

pub struct Config {
    file: File,
    /// All of its text. Absent if there is no config file.
    place: Option<Place>,
    /// That of the file, from which its paths lead.
    folder: PathBuf,
}

/// Reads the command line, with the flags of the profile that it names.
pub fn parse_with_profile<T: Parser>(mut words: Vec<OsString>) -> Result<T> {
    let texts = words.iter().map(|word| word.to_string_lossy().into_owned());
    crate::secrets::learn_from_words(&Vec::from_iter(texts));
    if !words.iter().any(|word| word.as_encoded_bytes().starts_with(b"--profile")) {
        return Ok(T::parse_from(words));
    }
    // A flag that is given may need one that the profile has, so this first look is lenient.
    let mut program = T::command().ignore_errors(true);
    let matches = program.try_get_matches_from_mut(&words).unwrap_or_default();
    let Some((subcommand, given)) = matches.subcommand() else { return Ok(T::parse_from(words)) };
    let Ok(Some(name)) = given.try_get_one::<String>("profile") else {
        return Ok(T::parse_from(words));
    };

    let config = Config::load(given.get_one("config"))?;
    let find = |name| program.find_subcommand(name).expect("the command exists");
    let added = config.profile_arguments(name, find("run"), find(subcommand), given)?;
    crate::secrets::learn_from_words(&added);
    let position = words.iter().position(|word| word == subcommand).unwrap_or_default() + 1;
    words.splice(position..position, added.iter().map(OsString::from));
    T::try_parse_from(words).map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        let text = error.render().to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Error::usage(cause).help(format!("the profile `{name}` adds {}", shell::join(&added)))
    })
}

impl Config {
    /// The file that `--config` or `$PIPE_CONFIG` names, which must exist, else the user's own.
    pub fn load(flag: Option<&PathBuf>) -> Result<Config> {
        let named = flag.cloned().or_else(|| variable("PIPE_CONFIG"));
        let Some(path) = named.or_else(|| usual_path().filter(|path| path.exists())) else {
            return Ok(Config { file: File::default(), place: None, folder: PathBuf::new() });
        };
        let text = recipe::read_text(&path)?;
        let place = Place::whole(&files::shown(&path), &text);
        let file = toml::from_str(&text).map_err(|error| {
            let range = error.span().unwrap_or_default();
            Error::usage(error.message()).at(&Place { range, ..place.clone() })
        })?;
        let folder = std::path::absolute(path.with_file_name(".")).unwrap_or_default();
        Ok(Config { file, place: Some(place), folder })
    }

    /// `options` say how a library in a repository is fetched.
    pub fn libraries(&self, options: &Options) -> Result<Vec<SiteLibrary>> {
        let mut all = Vec::new();
        for (key, written) in &self.file.library {
            let (name, wrong) =
                (key.get_ref().clone(), |text: &str| self.at(Error::usage(text), key));
            if name.is_empty()
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            {
                return Err(wrong("the name of a library has only letters, digits, `-` and `_`"));
            } else if let Some(folder) = written.as_str() {
                if folder.contains("://") {
                    return Err(wrong(
                        "for a repository, write { clone = URL, checkout = REVISION }",
                    ));
                }
                all.push(SiteLibrary::in_folder(&name, self.folder.join(folder)));
                continue;
            }
            let repository = Repository::deserialize(written.clone());
            let Repository { clone, checkout } = repository.map_err(|it| wrong(it.message()))?;
            let revision = checkout.unwrap_or("HEAD".to_owned());
            if [&clone, &revision].iter().any(|text| text.is_empty() || text.starts_with('-')) {
                return Err(wrong("`clone` and `checkout` cannot be empty, or start with `-`"));
            }
            crate::secrets::learn("", &clone);
            let is_remote = clone.split('/').next().is_some_and(|start| start.contains(':'));
            let local = || files::normalize(&self.folder.join(&clone)).display().to_string();
            let (url, options) = (if is_remote { clone.clone() } else { local() }, options.clone());
            all.push(SiteLibrary::fetched(key.get_ref(), move || {
                Progress::during(|progress| {
                    fetch_library(&name, (&url, &revision), &options, progress)
                })
            }));
        }
        Ok(all)
    }

    pub fn mirrors(&self) -> Result<Redirects> {
        let mut all = Redirects::new();
        for (prefix, target) in &self.file.mirror {
            if prefix.get_ref().is_empty() || target.is_empty() || target.starts_with('-') {
                let error = Error::usage("a mirror maps the start of an address to another start");
                return Err(self.at(error, prefix));
            }
            all.insert(prefix.get_ref().clone(), target.clone());
        }
        Ok(all)
    }

    /// The arguments that a profile adds to a command line. `run` is the command whose flags a
    /// profile may have, and `command` the one that was `given`.
    fn profile_arguments(
        &self,
        name: &str,
        run: &Command,
        command: &Command,
        given: &ArgMatches,
    ) -> Result<Vec<String>> {
        let Some(profile) = self.file.profile.get(name) else { return Err(self.no_profile(name)) };
        let mut arguments = Vec::new();
        for (key, value) in profile {
            let long = key.get_ref().replace('_', "-");
            let flags = || run.get_arguments().filter_map(Arg::get_long);
            if !flags().any(|flag| flag == long) || ["profile", "config", "help"].contains(&&*long)
            {
                let known = flags().filter(|flag| *flag != long);
                return Err(self.at(Error::unknown("flag", key.get_ref(), known), key));
            }
            let Some(flag) = command.get_arguments().find(|flag| flag.get_long() == Some(&long))
            else {
                continue;
            };
            // A retest names its nodes.
            if ["nodes", "selector"].contains(&&*long)
                && given.try_contains_id("retest").unwrap_or(false)
            {
                continue;
            }
            // The command line wins. Where a flag can be repeated, it does so by coming later.
            let is_given =
                given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
            if !is_given || matches!(flag.get_action(), ArgAction::Append) {
                let added = arguments_for(flag, &long, value);
                arguments.extend(added.map_err(|error| self.at(error, key))?);
            }
        }
        Ok(arguments)
    }

    fn no_profile(&self, name: &str) -> Error {
        match &self.place {
            Some(place) => Error::unknown("profile", name, self.file.profile.keys())
                .during(place.source.name()),
            None => Error::usage(format!("there is no config file, and so no profile `{name}`"))
                .help("write ~/.config/pipe/config.toml, or name a file with --config"),
        }
    }

    fn at(&self, error: Error, key: &Spanned<String>) -> Error {
        match &self.place {
            Some(place) => error.at(&Place { range: key.span(), ..place.clone() }),
            None => error,
        }
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn usual_path() -> Option<PathBuf> {
    let folder = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
    Some(folder?.join("pipe/config.toml"))
}

fn arguments_for(flag: &Arg, long: &str, value: &Value) -> Result<Vec<String>> {
    if !flag.get_action().takes_values() {
        return match value {
            Value::Boolean(true) => Ok(vec![format!("--{long}")]),
            Value::Boolean(false) => Ok(Vec::new()),
            _ => Err(Error::usage(format!("`{long}` is true or false"))),
        };
    }
    let mut values = Vec::new();
    match value {
        Value::Array(items) => values.extend(items.iter().map(text_of)),
        Value::Table(table) => add_assignments("", table, &mut values),
        single => values.push(text_of(single)),
    }
    if !matches!(flag.get_action(), ArgAction::Append) {
        values = vec![values.join(",")];
    }
    Ok(values.iter().map(|value| format!("--{long}={value}")).collect())
}

/// `set.disk.seconds = 30` is `--set disk.seconds=30`.
fn add_assignments(prefix: &str, table: &toml::Table, all: &mut Vec<String>) {
    for (name, value) in table {
        match value {
            Value::Table(inner) => add_assignments(&format!("{prefix}{name}."), inner, all),
            _ => {
                let text = text_of(value);
                crate::secrets::learn(name, &text);
                all.push(format!("{prefix}{name}={text}"));
            }
        }
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
