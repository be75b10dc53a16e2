//! Questions about the commits between two others.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::{Mirror, ask, call};
use crate::error::{Error, Result};

pub struct History {
    dir: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

impl Mirror {
    /// The history that leads to these commits, which the mirror has. A local repository is asked
    /// itself if it can be, since a mirror of a shallow or partial one lacks what came before.
    pub fn history(&self, commits: &[&str]) -> History {
        let local = self.local.as_ref().filter(|local| {
            commits.iter().all(|commit| ask(&local.dir, &["cat-file", "-e", commit]).is_ok())
        });
        match local {
            Some(local) => History { dir: local.dir.clone(), variables: Vec::new() },
            None => History { dir: self.dir.clone(), variables: self.with_uncommitted_objects() },
        }
    }
}

impl History {
    fn ask(&self, arguments: &[&str]) -> Result<String> {
        call(&self.dir, arguments, &self.variables).read()
    }

    /// The latest commit that both descend from, which can be one of the two.
    pub fn merge_base(&self, a: &str, b: &str) -> Result<Option<String>> {
        let output = call(&self.dir, &["merge-base", a, b], &self.variables).run()?;
        match output.code {
            Some(0) => Ok(Some(output.stdout.trim().to_owned())),
            Some(1) => Ok(None),
            _ => Err(Error::failed(format!("git failed: {}", output.complaint()))),
        }
    }

    /// The commits that `to` has and `from` lacks, with parents before their children.
    pub fn between(&self, from: &str, to: &str) -> Result<Vec<String>> {
        let range = format!("{from}..{to}");
        let listed = self.ask(&["rev-list", "--topo-order", "--reverse", &range, "--"])?;
        Ok(listed.lines().map(String::from).collect())
    }

    /// The commits from an ancestor to `to`, both included, of which each is a parent of the next. At
    /// a merge it takes the first parent that leads there.
    pub fn line(&self, ancestor: &str, to: &str) -> Result<Vec<String>> {
        let range = format!("{ancestor}..{to}");
        let listed = self.ask(&["rev-list", "--ancestry-path", "--parents", &range, "--"])?;
        let parents: HashMap<&str, &str> =
            listed.lines().filter_map(|it| it.split_once(' ')).collect();
        let mut line = vec![to];
        while let Some(own) = parents.get(line[line.len() - 1])
            && let Some(parent) =
                own.split(' ').find(|it| *it == ancestor || parents.contains_key(it))
        {
            line.push(parent);
        }
        Ok(line.into_iter().rev().map(String::from).collect())
    }

    pub fn parents(&self, commit: &str) -> Result<Vec<String>> {
        let listed = self.ask(&["rev-parse", &format!("{commit}^@")])?;
        Ok(listed.lines().map(String::from).collect())
    }

    pub fn subject(&self, commit: &str) -> Result<String> {
        self.ask(&["log", "-1", "--no-show-signature", "--format=%s", commit, "--"])
    }
}
