//! Writes a recipe as one file, with all that it extends and includes.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use toml_edit::Key;

use super::reading::{self, folder_of, place_of};
use super::{Recipe, builtin, read};
use crate::error::Result;
use crate::files::normalize;

/// The tables that have a heading for each of their entries.
const SECTIONS: [&str; 4] = ["use", "container", "check", "step"];
/// The keys whose values can be paths from the file that has them.
const PATH_KEYS: [&str; 5] = ["files", "inputs", "clone", "download", "recipe"];
/// A longer list has a line for each item.
const LONGEST_LIST: usize = 90;

impl Recipe {
    /// Each value is as it was written. Paths lead from the recipe's folder.
    pub fn as_one_file(&self) -> Result<String> {
        reading::one_recipe(|| {
            let (texts, own) = (read::Texts::new(), &self.files[0]);
            let mut again = Recipe { dir: self.dir.clone(), ..Recipe::default() };
            let (path, text) = (&own.path, own.text.clone());
            let mut table = read::merged(&mut again, &texts, path, text, path, &mut Vec::new())?;
            super::merge::take(&mut table, "name");
            let mut writer = Writer { recipe: &again, out: String::new() };
            let _ = writeln!(writer.out, "name = {}", quoted(&self.name));
            writer.file(&table);
            Ok(writer.out)
        })
    }
}

struct Writer<'a> {
    recipe: &'a Recipe,
    out: String,
}

impl Writer<'_> {
    fn file(&mut self, table: &DeTable) {
        let mut tables = Vec::new();
        for (name, item) in table {
            match item.get_ref().as_table() {
                Some(inner) => tables.push((&**name.get_ref(), inner)),
                None => self.entry(name.get_ref(), item),
            }
        }
        tables.sort_by_key(|(name, _)| SECTIONS.iter().position(|section| section == name));
        for (name, inner) in tables {
            if !SECTIONS.contains(&name) {
                self.section(name, inner);
                continue;
            }
            for (part, item) in inner {
                let heading = format!("{name}.{}", key(part));
                self.section(&heading, item.get_ref().as_table().unwrap_or(&DeTable::new()));
            }
        }
    }

    fn section(&mut self, heading: &str, table: &DeTable) {
        let _ = writeln!(self.out, "\n[{heading}]");
        for (name, item) in table {
            let name = key(name);
            let has_paths = ["step.", "use."].iter().any(|start| heading.starts_with(start));
            if has_paths && PATH_KEYS.contains(&name.as_str()) {
                let _ = writeln!(self.out, "{name} = {}", self.path(&name, item));
            } else {
                self.entry(&name, item);
            }
        }
    }

    /// A table that is too long for one line has a line for each of its entries.
    fn entry(&mut self, name: &str, item: &Spanned<DeValue>) {
        let text = value(item);
        match item.get_ref().as_table().filter(|_| text.len() > LONGEST_LIST) {
            Some(inner) => {
                for (part, item) in inner {
                    self.entry(&format!("{name}.{}", key(part)), item);
                }
            }
            None => drop(writeln!(self.out, "{name} = {text}")),
        }
    }

    /// The value of one of the [`PATH_KEYS`].
    fn path(&self, name: &str, item: &Spanned<DeValue>) -> String {
        if let Some(items) = item.get_ref().as_array() {
            return list(items.iter().map(|item| self.path(name, item)).collect());
        }
        let mut folder = folder_of(&place_of(item.span()));
        if builtin::holds(&self.recipe.dir) {
            folder = PathBuf::from(builtin::BESIDE_RECIPE).join(folder);
        }
        let is_path = |text: &&str| match name {
            "recipe" if builtin::names().contains(text) => false,
            "recipe" => [text.to_string(), format!("{text}.toml")]
                .iter()
                .any(|file| self.recipe.locate(&folder.join(file)).is_file()),
            _ => !text.contains(':') && !text.starts_with("{{"),
        };
        match item.get_ref().as_str().filter(is_path).filter(|_| folder != Path::new("")) {
            Some(text) => quoted(&normalize(&folder.join(text)).to_string_lossy()),
            None => value(item),
        }
    }
}

fn value(item: &Spanned<DeValue>) -> String {
    match item.get_ref() {
        DeValue::Array(items) => list(items.iter().map(value).collect()),
        DeValue::Table(entries) if entries.is_empty() => "{}".to_owned(),
        DeValue::Table(entries) => {
            let pair = |(name, item)| format!("{} = {}", key(name), value(item));
            format!("{{ {} }}", entries.iter().map(pair).join(", "))
        }
        _ => {
            let place = place_of(item.span());
            place.source.inner()[place.range].to_owned()
        }
    }
}

fn list(items: Vec<String>) -> String {
    match items.join(", ") {
        short if short.len() <= LONGEST_LIST => format!("[{short}]"),
        _ => format!("[\n  {},\n]", items.join(",\n  ")),
    }
}

fn key(name: &Spanned<DeString>) -> String {
    Key::new(&**name.get_ref()).to_string()
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
