//! The keys that `exec` and `app::new` still read as fields of a step. This goes when they ask the verb.

use indexmap::IndexMap;

use super::setting::{Condition, Name, Setting};
use super::step::{Step, Verb};
use super::syntax::Words;
use crate::table::Pattern;

#[derive(Default)]
pub struct ForExec {
    pub files: Option<Setting<String>>,
    pub tools: Option<Words>,
    pub requires: Vec<Condition>,
    pub portable: Option<Setting<bool>>,
    pub ready: Option<Pattern>,
    pub file: Option<Setting<String>>,
    pub record: IndexMap<Name, Pattern>,
    pub expect: Vec<Pattern>,
    pub reject: Vec<Pattern>,
    pub warn: Vec<Pattern>,
}

impl Step {
    pub(super) fn copy_for_exec(mut self) -> Step {
        let mut copy = ForExec {
            tools: self.job().and_then(|job| job.tools.clone()),
            requires: self.requires().to_vec(),
            ..ForExec::default()
        };
        match &self.verb {
            Verb::Files(keys) => copy.files = Some(keys.files.clone()),
            Verb::Build(_, keys, _) => copy.portable = keys.portable.clone(),
            Verb::Serve(keys, _) => copy.ready = keys.ready.clone(),
            Verb::Extract(keys) => copy.file = keys.file.clone(),
            Verb::Run(keys, _) => {
                (copy.record, copy.expect) = (keys.record.clone(), keys.expect.clone());
                (copy.reject, copy.warn) = (keys.reject.clone(), keys.warn.clone());
            }
            Verb::Clone(_) | Verb::Download(_) => {}
        }
        self.for_exec = copy;
        self
    }

    pub fn reads_usage(&self) -> bool {
        self.table().is_some_and(|table| table.reads_usage())
    }
}

impl std::ops::Deref for Step {
    type Target = ForExec;

    fn deref(&self) -> &ForExec {
        &self.for_exec
    }
}
