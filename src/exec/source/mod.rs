//! Makes the tree of a `clone`, `files` or `download` step.

pub mod fetch;

use super::Fetch;
use super::work::{Settled, Work};
use crate::model::{self, Event};
use crate::plan::{Action, NodeId};
use crate::process::{Log, stop};
use crate::record::snapshot::Snapshot;
use crate::secrets::Finder;

pub fn make(work: &Work, snapshot: &Snapshot, node: NodeId) -> Settled {
    let (engine, id) = (work.engine, work.id(node));
    let log = Log::new(work.log_path(&format!("{}.log", id.file_stem())));
    let mut fetch = Fetch::new(engine, work.label(node).to_string(), log);
    fetch.is_ahead = work.is_ahead();
    let mut source = model::Source { id, ..model::Source::default() };
    let made = work.action(node, 1).and_then(|action| {
        let made = fetch.source(work.plan, &action, &mut source)?;
        if let Action::Files(path) = &action
            && source.content.is_some()
            && !work.is_ahead()
        {
            let is_folder = engine.resolver.files_path(work.plan, path, &source.id).0.is_dir();
            let (record, finder) = (&work.recorder.folder, Finder::for_logs());
            let _hold = engine.share_machine(&fetch.label)?;
            let copy =
                snapshot.add_files(path, is_folder, &made.tree.dir, record, finder.as_ref())?;
            source.copy = Some(copy.display().to_string());
        }
        Ok(made)
    });
    let logs = Vec::from_iter(fetch.log.path.exists().then_some(fetch.log.path));
    source.log = logs.first().map(|path| work.recorder.relative(path));
    source.failure = made.as_ref().err().map(|error| work.report(node, error, None, &logs));
    let is_known = work
        .recorder
        .with_run(|run| made.is_ok() && run.sources.iter().any(|old| old.id == source.id));
    if !is_known && (made.is_ok() || stop::requested().is_none()) {
        work.emit(Event::Source(source));
    }
    made.map_or_else(|_| work.failed(node), Settled::Made)
}
